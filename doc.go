// Package outbox describes the events of a transactional outbox. It is all that
// domain code needs to import, and it links no database driver or broker client.
//
// A service writes an [Event] in the same transaction as its business rows, on PostgreSQL,
// MySQL or SQLite, with package store (pgx, database/sql) or package ormadapter (GORM).
// Package forwarder then publishes it at least once, in order per key, where a
// key is the pair of topic and aggregate id.
package outbox

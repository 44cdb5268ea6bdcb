package store

import "github.com/outbox/outbox/internal/driver"

// OnDriver returns a store on a test's own driver.
func OnDriver(db driver.Driver) *Store { return &Store{db: db} }

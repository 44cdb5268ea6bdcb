// Package integration holds the tests that need a module which users of the tested package do not link, such as lib/pq
// for store, SQLite for outboxtest, or a broker's client for doctor.
//
// They cannot sit beside the code that they test: `go mod tidy` puts whatever the tests of an imported package need
// in the importer's go.sum, whatever their build tags. Nothing imports this package.
package integration

package driver

// Config is the part of a store.Config that a driver needs. Package store has checked it, and filled in its defaults.
type Config struct {
	// Schema is empty if the connection decides where the tables are. TablePrefix needs no quoting.
	Schema, TablePrefix string
	MaxPayloadBytes     int
	// LockKeys makes each enqueue lock its aggregate ids until the transaction ends.
	LockKeys bool
}

// Package replication is the contract between package wal, which reads the log, and the
// store, which has the SQL.
package replication

import (
	"context"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/outbox/outbox/internal/driver"
)

// Table is a source whose inserts can be read from the log.
type Table interface {
	driver.Source
	// JoinForLog is Join, except that of such sessions only the oldest has a share.
	JoinForLog(ctx context.Context, member driver.Member) (Session, error)
	// Describe reads what streaming needs of the server.
	Describe(ctx context.Context) (Server, error)
}

// Server is a database's set-up for logical replication.
type Server struct {
	// Conn is a copy of the settings of the store's connections.
	Conn     *pgconn.Config
	TableOID uint32
	// Slot is the name of this outbox's slot. Publication is empty if there is none.
	Slot, Publication  string
	Database, WALLevel string
	// FreeSlots counts this outbox's own slot as free.
	FreeSlots int
	// AnyStandbyCounts is set if synchronous_standby_names has a wildcard.
	AnyStandbyCounts bool
}

// Session is a session that can check what the log says against the table.
type Session interface {
	driver.Session
	// Confirm does a scan's work for events that the caller has decoded, and reads no payload.
	// With no sequences and no numbers to search, it asks the database nothing.
	Confirm(ctx context.Context, scan driver.Scan, claim Claim) (Confirmation, error)
	// Observe stores the session's state for status reports, and looks at its slot.
	Observe(ctx context.Context, state State) (Observation, error)
}

// Claim is what the log has for a scan.
type Claim struct {
	// Sequences are all that it knows of up to Through.
	Sequences []int64
	Through   int64
	// SearchUnsettled has the table searched for missing events past the settled numbers too.
	SearchUnsettled bool
}

// Confirmation is the table's word on decoded events.
type Confirmation struct {
	// Page is a scan's, but its records have only Ref, Shard and Attempts.
	driver.Page
	// Incomplete means that the table has events that the caller lacks, or newer
	// versions. The page must then not be used.
	Incomplete bool
}

// State is where a session gets its events.
type State struct {
	Streaming bool
	// Reason says why it is not streaming.
	Reason string
}

// Observation is the slot and the sequence at one moment.
type Observation struct {
	HasSlot          bool
	SlotLagBytes     int64
	AnyStandbyCounts bool
	Publication      string
	LastDrawn        int64
}

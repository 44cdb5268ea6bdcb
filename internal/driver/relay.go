package driver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"
)

// ErrLeaseLost ends a session: its leases expired, or the database restarted or
// was replaced, so nothing that it has read can be trusted.
var ErrLeaseLost = errors.New("the relay's leases expired or the database restarted")

// ErrCannotListen means that notifications do not reach this client.
var ErrCannotListen = errors.New("notifications do not arrive, as behind a pooler in transaction mode")

// LockedError means that all events were recorded but these, whose rows somebody has locked.
type LockedError struct{ Sequences []int64 }

func (e LockedError) Error() string {
	return fmt.Sprintf("an open transaction has locked the rows of %d published events", len(e.Sequences))
}

// Source holds the events that are owed to a broker. It is safe for concurrent use.
type Source interface {
	// Join checks the schema and starts a session that owns no shards yet.
	Join(ctx context.Context, member Member) (Session, error)
	// Acknowledge records events as published. It needs no lease, since the broker
	// has them whoever sent them, and it is safe to repeat. It may return a [LockedError].
	Acknowledge(ctx context.Context, events []Ref, keepHistory bool) error
	// Prune deletes history older than an age, in short steps that wait for no lock,
	// and returns how many events went.
	Prune(ctx context.Context, olderThan time.Duration) (int64, error)
	// Listen calls wake once it is listening, and then whenever events may have
	// been committed, until it fails. Calls are hints and may be missed.
	Listen(ctx context.Context, wake func()) error
}

// Member is a relay, as its source needs to know it.
type Member struct {
	Name  string
	Lease time.Duration
	// BufferBytes is the relay's cap on events in memory.
	BufferBytes int
	// Wake has it scan soon. It never blocks.
	Wake   func()
	Logger *slog.Logger
}

// Session is one relay's turn at owning shards. Its methods, but for Extend, are called
// one at a time. They return [ErrLeaseLost] once it is over.
//
// After an error from HandOver, Hold or Release, the write may still happen at any
// later time. The only safe step is Leave, whose success rules that out.
type Session interface {
	// Renew extends the session and claims free shards up to its fair share.
	Renew(ctx context.Context) (Share, error)
	// Extend only extends the session. It may be called while another call is under way.
	Extend(ctx context.Context) error
	// HandOver frees shards for other relays.
	HandOver(ctx context.Context, shards Shards) error
	// Report stores what the relay has lately seen, for status reports.
	Report(ctx context.Context, report Report) error
	// Leave ends the session and frees its shards. It is safe to repeat.
	Leave(ctx context.Context) error

	// Scan reads events of keys that have no hold, oldest first, in one snapshot. It does a
	// bounded amount of work.
	Scan(ctx context.Context, scan Scan) (Page, error)
	// ScanKeys reads events of the given keys, key after key and oldest first, in
	// one snapshot.
	ScanKeys(ctx context.Context, scan KeyScan) (Page, error)

	// Hold hides keys from Scan until they are released. It returns the events that
	// became dead letters, which leaves out any that have gone meanwhile.
	Hold(ctx context.Context, holds []Hold) ([]Ref, error)
	// DueKeys lists held keys that may be read again, longest overdue first.
	DueKeys(ctx context.Context, shards Shards, exceptTopics []string, limit int) ([]HeldKey, error)
	// Release removes the holds that have not changed since DueKeys listed them.
	Release(ctx context.Context, keys []HeldKey) error
}

// Share is a session's part of the work.
type Share struct {
	Owned Shards
	// Fair is how many shards it should own, given the live relays.
	Fair int
}

// Limits bound one read.
type Limits struct {
	Events int
	// Bytes may be exceeded by the last event, so that any event can be read.
	Bytes int
	// Skip lists the sequences that the caller already has.
	Skip []int64
}

// Scan selects the events of some shards.
type Scan struct {
	Limits
	Shards Shards
	// Floor is the sequence to start after.
	Floor int64
	// Topics are the ones to select or, with Except, the ones to leave out.
	Topics []string
	Except bool
}

// KeyScan selects the events of some keys.
type KeyScan struct {
	Limits
	Keys []HeldKey
	// Floors holds the sequence to start after, for each of Keys.
	Floors []int64
	PerKey int
}

// EndOfTable is higher than any sequence.
const EndOfTable = math.MaxInt64

// Page is the result of a read.
type Page struct {
	Records []Record
	// Floor is a sequence at or below which nothing new can appear until a page sets RewindTo.
	// After a Scan, every selected event up to it has also been read or skipped.
	Floor int64
	// Through holds, for each key of a KeyScan, the last sequence that the read looked at.
	// That is either at most Floor, or [EndOfTable].
	Through []int64
	// RewindTo is set when a long transaction has ended, which floors had been allowed to pass. After
	// taking in the page, the caller must lower all its floors to that sequence.
	RewindTo *int64
	// More is true if a limit may have cut the read short.
	More bool
	// Now is the database's time at the read.
	Now time.Time
	// FromLog is set if the records were decoded from the database's log.
	FromLog bool
}

// Rewind sets RewindTo, and drops all that the page says of later sequences: the read may have
// seen a late event of the long transaction without an earlier one. The rest is kept, so that a
// relay makes progress even if such a transaction ends during every read.
func (p *Page) Rewind(to int64) {
	p.RewindTo, p.Floor = &to, min(p.Floor, to)
	p.Records = slices.DeleteFunc(p.Records, func(record Record) bool { return record.Sequence > to })
	for i := range p.Through {
		p.Through[i] = min(p.Through[i], to)
	}
	// For keys, More would mean that the last ones were not read at all.
	p.More = p.More || p.Through == nil
}

// Hold takes a key out of the ordinary scan.
type Hold struct {
	Key Key
	// Failure is nil if the key only moves aside because it is busy.
	Failure *Failure
}

// Failure is why a key's oldest event was not published.
type Failure struct {
	Event Ref
	// Type is the event's, and Attempts its count with this failure.
	Type     string
	Attempts int
	// Reason is valid UTF-8 without NUL.
	Reason string
	// SpendsAttempt is false if the event was not to blame.
	SpendsAttempt bool
	// Dead holds the key until an operator acts, unless LetPass is set. Otherwise it
	// is due after RetryIn.
	Dead, LetPass bool
	RetryIn       time.Duration
}

// HeldKey is a key with a hold that has come due.
type HeldKey struct {
	Key
	Shard int
	// DueAt also serves as the hold's version.
	DueAt time.Time
}

package driver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// ErrLeaseLost ends a relay's session. Its leases (time-limited claims to groups of keys, called shards)
// expired, or the database restarted or was replaced, so nothing that the session has read can be trusted.
var ErrLeaseLost = errors.New("the relay's leases expired or the database restarted")

// ErrCannotListen means that the database's notifications do not reach this client, which must poll instead.
var ErrCannotListen = errors.New("notifications do not arrive, as behind a pooler in transaction mode")

// LockedError is returned by [Source.Acknowledge] when it has recorded all events but these,
// whose rows another transaction has locked. The caller tries them again later.
type LockedError struct{ Sequences []int64 }

func (e LockedError) Error() string {
	return fmt.Sprintf("an open transaction has locked the rows of %d published events", len(e.Sequences))
}

// Source is the part of a [Driver] that feeds relays with pending events. It is safe for concurrent use.
type Source interface {
	// Join checks the schema, and starts a session that owns no shards yet.
	Join(ctx context.Context, member Member) (Session, error)
	// Acknowledge records events as published: it moves them to history or, without keepHistory, deletes
	// them. It needs no lease, since the broker has the events whoever sent them. It passes over an
	// event that has gone, so it is safe to repeat. It may return a [LockedError].
	Acknowledge(ctx context.Context, events []Ref, keepHistory bool) error
	// Prune deletes history older than an age, in short steps that wait for no lock,
	// and returns how many events it deleted.
	Prune(ctx context.Context, olderThan time.Duration) (int64, error)
	// EnqueueDue makes a batch of due scheduled events pending, in the order of their times and then of their writing.
	// It needs no lease. It passes over an event that another transaction has locked, or whose id a pending event has.
	EnqueueDue(ctx context.Context) (DueBatch, error)
	// IsPending reports whether an event with this sequence is pending.
	IsPending(ctx context.Context, sequence int64) (bool, error)
	// Listen calls both of the listener's functions once it is listening, and then as they describe. The calls
	// are hints, and may be missed. It returns when ctx ends or it fails. If it returns [ErrCannotListen], the relay only
	// polls. A driver whose database has no notifications passes on what it knows itself, such as its own enqueues.
	Listen(ctx context.Context, listener Listener) error
}

// Listener takes the notifications of one outbox.
type Listener struct {
	// Committed is called when events may have been committed. If it returns more than zero, the driver may save the
	// cost of all notifications for that long. If it does, it calls Committed once it is listening again.
	Committed func() (mute time.Duration)
	// Scheduled is called when an event may have been scheduled that is due within [ScheduleHorizon].
	Scheduled func()
}

// Member describes the relay that joins.
type Member struct {
	Name string
	// Lease is how long the session outlasts its last renewal.
	Lease time.Duration
	// BufferBytes is the relay's cap on events in memory, by which a source sizes any cache of its own.
	BufferBytes int
	// Wake makes the relay scan soon. It never blocks.
	Wake   func()
	Logger *slog.Logger
}

// Session is one relay's membership, from Join until it leaves or its lease is lost. No two sessions own a shard at once. The
// methods are called one at a time, apart from Extend. Once the session has left, or another session has found it expired and
// ended it, the methods change nothing, and all but Leave return [ErrLeaseLost]. A session also returns that error from its
// reads if sequences may have been handed out again, as after a restore. In that case it keeps its shards until it leaves.
//
// After any other error from HandOver, Hold or Release, the write may still happen at any later
// time. The only safe step then is Leave, whose success rules out such a late write.
type Session interface {
	// Renew extends the session by a lease, ends other sessions that have expired, and claims free
	// shards up to this one's fair share.
	Renew(ctx context.Context) (Share, error)
	// Extend only extends the session. It may be called while another call is under way.
	Extend(ctx context.Context) error
	// HandOver frees some of the session's shards for other relays.
	HandOver(ctx context.Context, shards Shards) error
	// Report stores the relay's current errors and recent publishing delays, for status reports.
	Report(ctx context.Context, report Report) error
	// Leave ends the session and frees its shards. It is safe to repeat.
	Leave(ctx context.Context) error

	// Scan reads pending events of keys that have no hold (see [Hold]), oldest first, in one snapshot.
	// It does a bounded amount of work, so a page may be empty and still have More set.
	Scan(ctx context.Context, scan Scan) (Page, error)
	// ScanKeys reads pending events of the given keys, held or not, each key in one snapshot. It returns them
	// key after key, and each key's oldest first.
	ScanKeys(ctx context.Context, scan KeyScan) (Page, error)

	// Hold hides keys from Scan until they are released, and stores their failures. It returns the events that it made dead
	// letters. If a failed event has gone meanwhile, its key is still held, but is due at once: DueKeys lists it without delay.
	Hold(ctx context.Context, holds []Hold) ([]Ref, error)
	// DueKeys lists held keys that may be read again, longest overdue first.
	DueKeys(ctx context.Context, shards Shards, exceptTopics []string, limit int) ([]HeldKey, error)
	// Release removes holds. It keeps a hold that has changed since DueKeys listed it, as when an
	// operator has retried one of the key's dead letters.
	Release(ctx context.Context, keys []HeldKey) error
}

// Share is a session's part of the work.
type Share struct {
	Owned Shards
	// Fair is how many shards the session should own, given the live relays. It hands over any surplus.
	Fair int
}

// Hold takes a key out of the ordinary scan, usually because its oldest event has failed. It replaces any hold that the key has.
type Hold struct {
	Key Key
	// Failure is nil if the key is set aside only because its events crowd the relay's buffer. It is then due at once.
	Failure *Failure
}

// Failure says why a key's oldest event was not published, and what is to become of it.
type Failure struct {
	Event Ref
	// Type is the event's type, and Attempts counts its failed attempts, including this one. They are for the relay's log.
	Type     string
	Attempts int
	// Reason is valid UTF-8 without NUL.
	Reason string
	// SpendsAttempt adds one to the event's stored attempts. It is false if the event was not to blame.
	SpendsAttempt bool
	// Dead makes the event a dead letter, and its key stays held until an operator acts. With
	// LetPass as well, the key is due at once, so that its later events go on without it.
	Dead, LetPass bool
	// RetryIn is how long from now the key comes due, if the event is not dead.
	RetryIn time.Duration
}

// HeldKey is a key with a hold that has come due.
type HeldKey struct {
	Key
	Shard int
	// DueAt also serves as the hold's version, by which [Session.Release] sees that it has changed.
	DueAt time.Time
}

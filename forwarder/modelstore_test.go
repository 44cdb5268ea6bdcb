package forwarder

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/source"
)

const modelShards = 4

var errStore = errors.New("the database failed")

// modelRow is an event, with what the simulation knows of its fate.
type modelRow struct {
	driver.Record
	committed, dead bool
	flaw            flaw
	// lockedUntil is when the transaction that has locked the row ends. wasLocked is set once a relay has met a lock.
	lockedUntil time.Time
	wasLocked   bool
	// guilty is set once the broker has failed the event for a flaw of its own.
	guilty    bool
	delivered bool
	// mayRepeat is set while a second delivery has a cause, such as a lost reply or a lost lease.
	mayRepeat bool
}

// modelStore is the state of the plainest database that meets the contract of [driver.Source] and [driver.Session].
type modelStore struct {
	// rows is the events table, by sequence, and written holds every row that has ever been in it.
	rows, written []*modelRow
	// holds maps a key to when its hold is due. The zero time is behind a dead letter.
	holds       map[driver.Key]time.Time
	holdChanges int
	sessions    []*modelSession
	// lateWrites have been reported as failed, and may yet take effect.
	lateWrites []func()
	// maxUnsettled is how far the floor lags before it passes open writers, and span how far a key is read at once.
	maxUnsettled, span int64
	notifications      int
}

func (m *modelStore) insert(key driver.Key, size int) *modelRow {
	ref := driver.Ref{Sequence: int64(len(m.written) + 1)}
	row := &modelRow{Record: driver.Record{Ref: ref, Key: key, Shard: modelShard(key), Size: size, QueuedAt: time.Now()}}
	m.rows, m.written = append(m.rows, row), append(m.written, row)
	return row
}

func (m *modelStore) row(sequence int64) *modelRow { return m.written[sequence-1] }

func (m *modelStore) remove(row *modelRow) {
	if i := slices.Index(m.rows, row); i >= 0 {
		m.rows = slices.Delete(m.rows, i, i+1)
		if row.dead {
			m.setHold(row.Key, 0) // The real table has a trigger for this.
		}
	}
}

// setHold gives each change a time of its own, since that time is the hold's version.
func (m *modelStore) setHold(key driver.Key, dueIn time.Duration) {
	m.holdChanges++
	m.holds[key] = time.Now().Add(dueIn + time.Duration(m.holdChanges))
}

// free takes shards from a session. Their next owner sends again what was left in the table, which after an orderly
// hand-over is only the rows that were locked.
func (m *modelStore) free(session *modelSession, shards driver.Shards, isOrderly bool) {
	for _, row := range m.rows {
		if (session.owned & shards).Has(row.Shard) && (row.wasLocked || !isOrderly) {
			row.mayRepeat = true
		}
	}
	session.owned &^= shards
}

func (m *modelStore) end(session *modelSession, isOrderly bool) {
	m.free(session, session.owned, isOrderly)
	session.isOver = true
	m.sessions = slices.DeleteFunc(m.sessions, func(other *modelSession) bool { return other == session })
}

// modelSource is one relay's connection to the store.
type modelSource struct {
	*simulation
	relay *modelRelay
}

func (m modelSource) Source() source.Source { return m }

// call lets the rest of the world act before and after a call takes effect, and may make the call slow or fail it.
func (m modelSource) call(ctx context.Context, name string, effect func() error) error {
	m.travel(name)
	var err error
	switch fault := m.drawFault(name); {
	case ctx.Err() != nil:
		err = ctx.Err()
	case fault == failsBefore:
		err = errStore
	case fault == failsAfter:
		err = cmp.Or(ignoreLocks(effect()), errStore)
	case fault == landsLate:
		err = errStore
		m.store.lateWrites = append(m.store.lateWrites, func() {
			if effect() == nil {
				m.strike(name + " took effect late")
			}
		})
	default:
		err = effect()
	}
	m.tracef("%s %s: %v", m.relay.name, name, err)
	m.travel(name)
	return err
}

func ignoreLocks(err error) error {
	if _, isLocked := errors.AsType[driver.LockedError](err); isLocked {
		return nil
	}
	return err
}

// travel is a request's way to the database, or the reply's way back.
func (m modelSource) travel(name string) {
	if m.storeFaultOdds == 0 || !m.chance(10*m.storeFaultOdds) {
		m.relay.linger()
		return
	}
	m.strike(name + " is slow")
	m.relay.sleep(context.Background(), m.upTo(2*modelLease))
}

func (m modelSource) Join(ctx context.Context, member driver.Member) (driver.Session, error) {
	if last := m.relay.session; last != nil && !last.hasLeft {
		m.failf("%s joined again before it had left", m.relay.name)
	}
	session := &modelSession{modelSource: m, lease: member.Lease, passed: map[*modelRow]bool{}}
	err := m.call(ctx, "Join", func() error {
		session.expiresAt = time.Now().Add(member.Lease)
		m.store.sessions = append(m.store.sessions, session)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if last := m.relay.session; last != nil && last.knowsItIsOver {
		m.strike("a relay joins again after losing its lease")
	}
	m.relay.session = session
	return session, nil
}

func (m modelSource) Acknowledge(ctx context.Context, events []driver.Ref, _ bool) error {
	return m.call(ctx, "Acknowledge", func() error {
		var locked driver.LockedError
		for _, ref := range events {
			row := m.store.row(ref.Sequence)
			m.tracef("  acknowledge %d", ref.Sequence)
			if !row.delivered {
				m.failf("event %d was acknowledged without being delivered", ref.Sequence)
			}
			if time.Now().Before(row.lockedUntil) && slices.Contains(m.store.rows, row) {
				row.wasLocked = true
				locked.Sequences = append(locked.Sequences, ref.Sequence)
			} else {
				m.store.remove(row)
			}
		}
		if len(locked.Sequences) == 0 {
			return nil
		}
		m.strike("Acknowledge meets a locked row")
		return locked
	})
}

func (m modelSource) Prune(ctx context.Context, _ time.Duration) (int64, error) {
	return 0, m.call(ctx, "Prune", func() error { return nil })
}

// EnqueueDue finds nothing: to the rest of a relay, a due event is one more that was committed.
func (m modelSource) EnqueueDue(context.Context) (driver.DueBatch, error) {
	return driver.DueBatch{NextIn: driver.ScheduleHorizon}, nil
}

func (m modelSource) IsPending(context.Context, int64) (bool, error) { return false, nil }

func (m modelSource) Listen(ctx context.Context, listener driver.Listener) error {
	err := m.call(ctx, "Listen", func() error { return nil })
	for err == nil && ctx.Err() == nil {
		if mute := listener.Committed(); mute > 0 {
			m.relay.sleep(ctx, mute)
			continue
		}
		seen := m.store.notifications
		m.relay.park(func(time.Time) bool { return m.store.notifications != seen || ctx.Err() != nil })
		if m.chance(20) {
			err = errStore
		}
	}
	return cmp.Or(err, ctx.Err())
}

// modelSession also checks that the relay keeps its side of the contract.
type modelSession struct {
	modelSource
	lease     time.Duration
	expiresAt time.Time
	owned     driver.Shards
	// passed holds the uncommitted rows that this session's floor has passed.
	passed map[*modelRow]bool

	isOver, knowsItIsOver, hasLeft bool
	// isBusy is set during a call, and mustLeave once a write has failed.
	isBusy, mustLeave bool
}

// ownerCall is a call that takes effect only while the session lasts, and that no other may overlap.
func (m *modelSession) ownerCall(ctx context.Context, name string, effect func()) error {
	if m.isBusy || m.mustLeave || m.knowsItIsOver {
		m.failf("%s called %s during another call, after a failed write or after losing its lease", m.relay.name, name)
	}
	m.isBusy = true
	err := m.call(ctx, name, func() error { return m.whileItLasts(effect) })
	m.isBusy = false
	m.knowsItIsOver = errors.Is(err, driver.ErrLeaseLost) && name != "Report" // A relay only logs a report's error.
	return err
}

func (m *modelSession) write(ctx context.Context, name string, effect func()) error {
	err := m.ownerCall(ctx, name, effect)
	m.mustLeave = err != nil
	return err
}

func (m *modelSession) whileItLasts(effect func()) error {
	if m.isOver {
		return driver.ErrLeaseLost
	}
	effect()
	return nil
}

func (m *modelSession) extend() { m.expiresAt = time.Now().Add(m.lease) }

func (m *modelSession) Extend(ctx context.Context) error {
	return m.call(ctx, "Extend", func() error { return m.whileItLasts(m.extend) })
}

func (m *modelSession) Renew(ctx context.Context) (driver.Share, error) {
	var share driver.Share
	err := m.ownerCall(ctx, "Renew", func() {
		m.extend()
		var taken driver.Shards
		for _, other := range slices.Clone(m.store.sessions) {
			if other.expiresAt.Before(time.Now()) {
				m.strike("a lease expires")
				m.store.end(other, false)
			}
			taken |= other.owned
		}
		share.Fair = (modelShards + slices.Index(m.store.sessions, m)) / len(m.store.sessions)
		for shard := range modelShards {
			if m.owned.Len() < share.Fair && !taken.Has(shard) {
				m.owned |= driver.Only(shard)
			}
		}
		share.Owned = m.owned
	})
	if err != nil {
		return driver.Share{}, err
	}
	return share, nil
}

func (m *modelSession) HandOver(ctx context.Context, shards driver.Shards) error {
	return m.write(ctx, "HandOver", func() { m.store.free(m, shards, true) })
}

func (m *modelSession) Report(ctx context.Context, report driver.Report) error {
	report.Setup = nil // Its address would differ between two runs of a seed.
	return m.ownerCall(ctx, "Report", func() { m.tracef("  report %v", report) })
}

func (m *modelSession) Leave(ctx context.Context) error {
	err := m.call(ctx, "Leave", func() error {
		m.store.end(m, true)
		return nil
	})
	m.hasLeft = err == nil
	return err
}

// settled returns a sequence up to which every row is committed, or else has been passed.
func (m *modelSession) settled() int64 {
	drawn := int64(len(m.store.written))
	for _, row := range m.store.rows {
		if row.committed || m.passed[row] {
			continue
		}
		if drawn-row.Sequence < m.store.maxUnsettled {
			return row.Sequence - 1
		}
		m.passed[row] = true
	}
	return drawn
}

// read fills a page, and tells it of the passed rows that have been committed since. If the read fails, the next one tells.
func (m *modelSession) read(ctx context.Context, name string, fill func(*driver.Page)) (driver.Page, error) {
	page := driver.Page{Floor: m.settled()}
	var told []*modelRow
	err := m.ownerCall(ctx, name, func() {
		page.Now = time.Now()
		fill(&page)
		for _, row := range slices.Backward(m.store.rows) {
			if row.committed && len(m.passed) > 0 && m.passed[row] {
				told = append(told, row)
				page.Rewind(row.Sequence - 1)
			}
		}
	})
	if err != nil {
		return driver.Page{}, err
	}
	for _, row := range told {
		m.strike("a floor is rewound")
		delete(m.passed, row)
	}
	return page, nil
}

// collect adds up to most matching rows to a page.
func (m *modelSession) collect(page *driver.Page, limits driver.Limits, most int, matches func(*modelRow) bool) {
	bytes := 0
	for _, record := range page.Records {
		bytes += record.Size
	}
	for _, row := range m.store.rows {
		if page.More || most == 0 {
			return
		}
		if row.committed && !row.dead && matches(row) && !slices.Contains(limits.Skip, row.Sequence) {
			m.tracef("  read %d", row.Sequence)
			page.Records = append(page.Records, row.Record)
			bytes += row.Size
			most--
			page.More = len(page.Records) >= limits.Events || bytes >= limits.Bytes
		}
	}
}

func (m *modelSession) Scan(ctx context.Context, scan driver.Scan) (driver.Page, error) {
	m.tracef("%s scans shards %b from %d", m.relay.name, scan.Shards, scan.Floor)
	return m.read(ctx, "Scan", func(page *driver.Page) {
		page.WillNotify = m.chance(2) // It is only a hint, so no promise may rest on it.
		m.collect(page, scan.Limits, scan.Events, func(row *modelRow) bool {
			if row.Sequence <= scan.Floor || !scan.Shards.Has(row.Shard) || slices.Contains(scan.Topics, row.Topic) == scan.Except {
				return false
			}
			_, held := m.store.holds[row.Key]
			return !held
		})
		if page.More {
			page.Floor = min(page.Floor, page.Records[len(page.Records)-1].Sequence)
		}
	})
}

func (m *modelSession) ScanKeys(ctx context.Context, scan driver.KeyScan) (driver.Page, error) {
	m.tracef("%s scans keys %v from %v", m.relay.name, scan.Keys, scan.Floors)
	return m.read(ctx, "ScanKeys", func(page *driver.Page) {
		for i, key := range scan.Keys {
			through := scan.Floors[i] + m.store.span
			if through >= page.Floor {
				through = driver.EndOfTable
			}
			page.Through = append(page.Through, through)
			m.collect(page, scan.Limits, scan.PerKey, func(row *modelRow) bool {
				return row.Sequence > scan.Floors[i] && row.Sequence <= through && row.Key == key.Key
			})
		}
		m.store.span = min(2*m.store.span, 1<<20) // As in the real store, after a read that was quick.
	})
}

func (m *modelSession) Hold(ctx context.Context, holds []driver.Hold) ([]driver.Ref, error) {
	var dead []driver.Ref
	err := m.write(ctx, "Hold", func() {
		for _, hold := range holds {
			m.tracef("  hold %v %v", hold.Key, hold.Failure)
			m.store.setHold(hold.Key, 0)
			if hold.Failure != nil && m.storeFailure(hold.Failure) {
				dead = append(dead, hold.Failure.Event)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return dead, nil
}

// storeFailure reports whether the event became a dead letter.
func (m *modelSession) storeFailure(failure *driver.Failure) bool {
	row := m.store.row(failure.Event.Sequence)
	if failure.SpendsAttempt && !row.guilty {
		m.failf("event %d was blamed for %q", row.Sequence, failure.Reason)
	}
	if !slices.Contains(m.store.rows, row) {
		return false
	}
	if time.Now().Before(row.lockedUntil) {
		m.strike("Hold meets a locked row")
		m.store.setHold(row.Key, time.Second)
		return false
	}
	if failure.SpendsAttempt {
		row.Attempts++
	}
	row.dead = failure.Dead
	switch {
	case !failure.Dead:
		m.store.setHold(row.Key, failure.RetryIn)
	case failure.LetPass:
		m.broker.exempt(row)
	default:
		m.store.holds[row.Key] = time.Time{}
	}
	return row.dead
}

func (m *modelSession) DueKeys(ctx context.Context, shards driver.Shards, exceptTopics []string, _ int) ([]driver.HeldKey, error) {
	var due []driver.HeldKey
	err := m.ownerCall(ctx, "DueKeys", func() {
		for _, key := range slices.SortedFunc(maps.Keys(m.store.holds), compareKeys) {
			at := m.store.holds[key]
			if !at.IsZero() && !at.After(time.Now()) && shards.Has(modelShard(key)) && !slices.Contains(exceptTopics, key.Topic) {
				due = append(due, driver.HeldKey{Key: key, Shard: modelShard(key), DueAt: at})
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return due, nil
}

func (m *modelSession) Release(ctx context.Context, keys []driver.HeldKey) error {
	return m.write(ctx, "Release", func() {
		for _, key := range keys {
			m.tracef("  release %v", key.Key)
			if m.store.holds[key.Key].Equal(key.DueAt) {
				delete(m.store.holds, key.Key)
			}
		}
	})
}

func modelShard(key driver.Key) int { return int(key.AggregateID[0]) % modelShards }

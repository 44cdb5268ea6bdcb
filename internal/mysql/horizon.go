package mysql

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/sqlstore"
)

// A relay's scans start from a floor, a position in the events' sequence, which must not pass a number that a writer has
// drawn and not yet committed. This file finds how far the floor may go. A number is settled when no event can still appear
// at or below it.
//
// An ordinary account cannot list the open writers, so the writers show themselves. Before one draws a number, a trigger
// gives it a shared lock on a gate: one of 240 rows, chosen by the clock. The lock lasts until its transaction ends. So the
// horizon notes the last number drawn, say 500, and from then on tries the gates without waiting. Once it has seen each gate
// free, every writer that was open at the start has ended, and 500 is settled. New writers move on to other gates, so they
// never keep one shut for long.
//
// Without the trigger nothing is ever settled, and every scan starts at the head of the table. That is slower, and as safe.
// A writer that stays open likewise keeps the floor where it is.

const (
	gateCount = 240
	// sampleInterval limits how often the gates are tried. The floor lags by about this much.
	sampleInterval = 100 * time.Millisecond
)

// horizon is the [sqlstore.Horizon] of one session.
type horizon struct {
	engine engine
	server server
	// ticket is the server's latest UUID_SHORT().
	ticket  uint64
	settled int64
	// awaited is the number that settles next, once each of the gates in shut has been seen free.
	awaited int64
	shut    []int64
	// lastDrawn is the highest number that had been drawn at sampledAt.
	lastDrawn int64
	sampledAt time.Time
}

func (e engine) NewHorizon(ctx context.Context, c sqlstore.Conn) (sqlstore.Horizon, error) {
	h := &horizon{engine: e}
	var err error
	if h.server, err = readServer(ctx, c); err != nil {
		return nil, err
	}
	// Emptying every table, as tests and schema-only dumps do, takes the gates too. A missing one would never be seen free.
	if gates, err := sqlstore.Value[int](ctx, c, "SELECT count(*) FROM outbox_gates"); err != nil {
		return nil, err
	} else if gates < gateCount {
		rows := sqlstore.List(everyGate(), func(gate int64) string { return "(" + sqlstore.Number(gate) + ")" })
		if err := c.Exec(ctx, "INSERT IGNORE INTO outbox_gates (slot) VALUES "+rows); err != nil {
			return nil, err
		}
	}
	return h, h.Advance(ctx, c)
}

func everyGate() []int64 {
	gates := make([]int64, gateCount)
	for i := range gates {
		gates[i] = int64(i)
	}
	return gates
}

func (h *horizon) Settled() int64 { return h.settled }

func (h *horizon) Advance(ctx context.Context, c sqlstore.Conn) error {
	if err := h.checkSameServer(ctx, c); err != nil || time.Since(h.sampledAt) < sampleInterval {
		return err
	}
	lastDrawn, err := h.readLastDrawn(ctx, c)
	if err != nil {
		return err
	}
	if lastDrawn < h.lastDrawn {
		return fmt.Errorf("%w: the sequence went back from %d to %d", driver.ErrLeaseLost, h.lastDrawn, lastDrawn)
	}
	h.lastDrawn, h.sampledAt = lastDrawn, time.Now()
	if lastDrawn == h.settled {
		return nil
	}
	// The trigger is looked for after the number is read. Creating it waits for the open writers, so if it is
	// there now, each writer that has drawn a number up to lastDrawn and is still open has passed a gate.
	if isGated, err := h.engine.hasTrigger(ctx, c); err != nil || !isGated {
		return err
	}
	free, err := sqlstore.Column[int64](ctx, c, "SELECT slot FROM outbox_gates FOR UPDATE SKIP LOCKED")
	if err != nil {
		return err
	}
	h.takeIn(lastDrawn, free)
	return nil
}

// takeIn applies a sample: the last number drawn, and the gates that were free just afterwards.
func (h *horizon) takeIn(lastDrawn int64, free []int64) {
	isFree := func(gate int64) bool { return slices.Contains(free, gate) }
	if h.shut = slices.DeleteFunc(h.shut, isFree); len(h.shut) > 0 {
		return
	}
	h.settled, h.awaited = h.awaited, lastDrawn
	if h.shut = slices.DeleteFunc(everyGate(), isFree); len(h.shut) == 0 {
		h.settled = lastDrawn
	}
}

// checkSameServer ends the session after a restart or a failover, when numbers that were drawn and lost are handed out again.
//
// UUID_SHORT() starts at the server's id and start time, with 2^24 to the second, and rises by one with each call. So
// a small step shows the same run of the same server, and it costs far less than the server's status variables do.
func (h *horizon) checkSameServer(ctx context.Context, c sqlstore.Conn) error {
	ticket, err := sqlstore.Value[uint64](ctx, c, "SELECT UUID_SHORT()")
	if err != nil {
		return err
	}
	const largestStep = 1 << 23
	if h.ticket != 0 && (ticket <= h.ticket || ticket-h.ticket > largestStep) {
		return driver.ErrLeaseLost
	}
	h.ticket = ticket
	return nil
}

// readLastDrawn reads the table's counter. MAX(sequence) would walk over every deleted row, and miss the numbers of those.
func (h *horizon) readLastDrawn(ctx context.Context, c sqlstore.Conn) (lastDrawn int64, err error) {
	read := func() error {
		_, err := c.Verbatim().One(ctx,
			"SELECT COALESCE(auto_increment, 1) - 1 FROM information_schema.tables WHERE "+h.engine.isTable("events"), &lastDrawn)
		return err
	}
	if h.server.isMariaDB {
		err = read()
		return lastDrawn, err
	}
	// MySQL would answer with what it has cached for up to a day.
	err = withSetting(ctx, c, "information_schema_stats_expiry", 0, read)
	return lastDrawn, err
}

// hasTrigger reports whether writers pass the gates. MySQL shows a trigger only to an account with the TRIGGER privilege.
func (e engine) hasTrigger(ctx context.Context, c sqlstore.Conn) (bool, error) {
	return c.Verbatim().One(ctx, fmt.Sprintf(`
		SELECT 1 FROM information_schema.triggers
		WHERE event_object_schema = %s AND event_object_table = '%sevents' AND trigger_name = '%[2]sgate'`,
		e.schema(), e.config.TablePrefix), new(int))
}

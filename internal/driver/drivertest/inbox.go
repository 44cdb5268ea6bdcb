package drivertest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox/internal/driver"
)

var inboxChecks = []check{
	{"a message is claimed once for each consumer", checkClaim},
	{"a parked message holds its key until it is handled", checkParking},
	{"a consumer's dead letter holds its key until an operator acts", checkParkedDeadLetters},
	{"a batch is claimed whole, or says what is in its way", checkClaimAll},
	{"what was handled without a transaction is recorded", checkRecordHandled},
	{"pruning an inbox spares what is parked", checkInboxPrune},
	{"a failed statement is told from a lost connection", checkHandlerPool},
}

// message returns a new message of a key, on the topic "t", with bytes that are not valid text in every field that allows them.
func message(key uuid.UUID) driver.Message {
	return driver.Message{
		MessageRef: driver.MessageRef{ID: uuid.New(), Topic: "t", Key: key},
		UUID:       "id\x00\xff", Headers: map[string]string{"name\xff": "\x00", "event_type": "e\x00"},
		Payload: []byte("\x00\xfe"),
	}
}

// commitTaking calls take, which is an inbox's Claim or Unpark, in a transaction that it commits. It
// returns whether take got the message.
func (f *fixture) commitTaking(take func(context.Context, driver.Tx, driver.MessageRef) (bool, error), msg driver.Message) bool {
	tx := f.begin()
	taken := must(take(f.ctx, tx, msg.MessageRef)).in(f)
	f.NoError(tx.Commit())
	return taken
}

func (f *fixture) park(inbox driver.Inbox, msg driver.Message, failure *driver.HandlerFailure) {
	f.True(must(inbox.Park(f.ctx, msg, failure)).in(f))
}

func checkClaim(f *fixture) {
	inbox, msg := f.Driver.Inbox("consumer"), message(uuid.New())
	failed := f.begin()
	f.True(must(inbox.Claim(f.ctx, failed, msg.MessageRef)).in(f))
	f.NoError(failed.Rollback())
	f.True(f.commitTaking(inbox.Claim, msg))
	f.False(f.commitTaking(inbox.Claim, msg))
	f.False(must(inbox.Park(f.ctx, msg, nil)).in(f))
	f.True(f.commitTaking(f.Driver.Inbox("Consumer").Claim, msg))
	unknown := uuid.New()
	f.Equal([]uuid.UUID{unknown}, must(inbox.Unrecorded(f.ctx, []uuid.UUID{msg.ID, unknown})).in(f))
}

// checkRacingClaims has a first claim roll back while others wait for it, so one of those must win.
func checkRacingClaims(f *fixture) {
	inbox, msg := f.Driver.Inbox("consumer"), message(uuid.New())
	first := f.begin()
	f.True(must(inbox.Claim(f.ctx, first, msg.MessageRef)).in(f))
	var racers errgroup.Group
	var started, wins atomic.Int32
	const count = 4
	for range count {
		tx := f.begin()
		racers.Go(func() error {
			started.Add(1)
			won, err := inbox.Claim(f.ctx, tx, msg.MessageRef)
			if won {
				wins.Add(1)
			}
			// On MySQL, the losers may be ended as a deadlock.
			if commitErr := tx.Commit(); (err == nil) != (commitErr == nil) {
				return fmt.Errorf("only one of a claim and its commit has failed: %w", errors.Join(err, commitErr))
			}
			return nil
		})
	}
	f.waitFor("the racers", func() bool { return started.Load() == count })
	f.NoError(first.Rollback())
	f.NoError(racers.Wait())
	f.EqualValues(1, wins.Load())
}

func checkParking(f *fixture) {
	inbox, key := f.Driver.Inbox("consumer"), uuid.New()
	first, second, third := message(key), message(key), message(key)
	f.park(inbox, first, &driver.HandlerFailure{Reason: "not yet", Attempts: 1, RetryIn: time.Hour})
	f.False(f.commitTaking(inbox.Claim, second))
	f.park(inbox, second, nil)
	f.True(f.commitTaking(inbox.Claim, message(uuid.New())), "other keys flow")
	f.Empty(must(inbox.DueKeys(f.ctx, "t")).in(f))
	f.Nil(must(inbox.Next(f.ctx, "t", key)).in(f))
	f.False(f.commitTaking(inbox.Unpark, first), "it is not due")
	f.False(f.commitTaking(inbox.Unpark, second), "it is not its key's first")

	first.Attempts = 2
	f.True(must(inbox.Fail(f.ctx, first.MessageRef, driver.HandlerFailure{Reason: "again", Attempts: 2})).in(f))
	f.Equal([]uuid.UUID{key}, must(inbox.DueKeys(f.ctx, "t")).in(f))
	f.Equal(&first, must(inbox.Next(f.ctx, "t", key)).in(f))
	f.True(f.commitTaking(inbox.Unpark, first))

	f.False(must(inbox.Fail(f.ctx, first.MessageRef, driver.HandlerFailure{})).in(f))
	f.Equal(&second, must(inbox.Next(f.ctx, "t", key)).in(f))
	f.True(f.commitTaking(inbox.Unpark, second))
	f.False(f.commitTaking(inbox.Claim, first), "it has been handled")
	f.True(f.commitTaking(inbox.Claim, third))
}

func checkUnparkInHand(f *fixture) {
	inbox, key := f.Driver.Inbox("consumer"), uuid.New()
	first, second := message(key), message(key)
	f.park(inbox, first, nil)
	handling := f.begin()
	f.True(must(inbox.Unpark(f.ctx, handling, first.MessageRef)).in(f))
	f.park(inbox, second, nil) // An open handler must not keep others from parking.
	f.False(f.commitTaking(inbox.Unpark, first), "another handler has it")
	f.False(f.commitTaking(inbox.Unpark, second), "the first is still being handled")
	f.NoError(handling.Commit())
	f.True(f.commitTaking(inbox.Unpark, second))
}

func checkParkedDeadLetters(f *fixture) {
	inbox := f.Driver.Inbox("consumer")
	retried, discarded, passed := message(uuid.New()), message(uuid.New()), message(uuid.New())
	dead := driver.HandlerFailure{Reason: "never", Attempts: 3, Dead: true}
	f.park(inbox, retried, &dead)
	f.park(inbox, discarded, &dead)
	dead.LetPass = true
	f.park(inbox, passed, &dead)
	f.Empty(must(inbox.DueKeys(f.ctx, "t")).in(f))
	f.False(f.commitTaking(inbox.Claim, message(discarded.Key)))
	f.True(f.commitTaking(inbox.Claim, message(passed.Key)))
	for consumer, want := range map[string]int64{"consumer": 3, driver.AnyConsumer: 3, "other": 0, "": 0} {
		f.Equal(want, must(f.Driver.CountDead(f.ctx, driver.Selection{Consumer: consumer})).in(f), consumer)
	}

	only := func(msg driver.Message) driver.Selection {
		return driver.Selection{Consumer: "consumer", IDs: []uuid.UUID{msg.ID}}
	}
	f.EqualValues(1, must(f.Driver.RetryDead(f.ctx, only(retried))).in(f))
	f.EqualValues(1, must(f.Driver.DiscardDead(f.ctx, only(discarded))).in(f))
	f.Equal(&retried, must(inbox.Next(f.ctx, "t", retried.Key)).in(f))
	f.True(f.commitTaking(inbox.Claim, message(discarded.Key)))
	found := must(f.Driver.Events(f.ctx, driver.Lookup{Selection: only(discarded), Limit: 1, WithPayloads: true})).in(f)
	f.Len(found, 1)
	f.Equal(driver.Discarded, found[0].Status)
	f.Equal(discarded.Payload, found[0].PayloadBinary)
}

func checkClaimAll(f *fixture) {
	inbox, key := f.Driver.Inbox("consumer"), uuid.New()
	first, second, parked := message(key), message(key), message(uuid.New())
	held, free := message(parked.Key), message(uuid.New())
	f.park(inbox, parked, nil)
	tx := f.begin()
	f.True(must(inbox.ClaimAll(f.ctx, tx, []driver.MessageRef{first.MessageRef, second.MessageRef})).in(f))
	f.NoError(tx.Commit())
	for _, inTheWay := range []driver.Message{first, held} {
		tx := f.begin()
		f.False(must(inbox.ClaimAll(f.ctx, tx, []driver.MessageRef{free.MessageRef, inTheWay.MessageRef})).in(f))
		f.NoError(tx.Rollback())
	}
	f.Equal([]driver.Standing{{IsHeld: true}, {IsRecorded: true}, {}},
		must(inbox.Standings(f.ctx, []driver.MessageRef{held.MessageRef, second.MessageRef, free.MessageRef})).in(f))
}

func checkRecordHandled(f *fixture) {
	inbox, parked, live := f.Driver.Inbox("consumer"), message(uuid.New()), message(uuid.New())
	f.park(inbox, parked, nil)
	for range 2 {
		f.NoError(inbox.RecordHandled(f.ctx, []driver.MessageRef{parked.MessageRef, live.MessageRef}))
	}
	f.Nil(must(inbox.Next(f.ctx, "t", parked.Key)).in(f))
	f.False(f.commitTaking(inbox.Claim, parked))
	f.False(f.commitTaking(inbox.Claim, live))
}

func checkInboxPrune(f *fixture) {
	inbox, other := f.Driver.Inbox("consumer"), f.Driver.Inbox("other")
	handled, parked := message(uuid.New()), message(uuid.New())
	f.True(f.commitTaking(inbox.Claim, handled))
	f.True(f.commitTaking(other.Claim, handled))
	f.park(inbox, parked, nil)
	f.Zero(must(inbox.Prune(f.ctx, time.Hour)).in(f))
	f.EqualValues(1, must(inbox.Prune(f.ctx, time.Nanosecond)).in(f))
	f.Equal([]uuid.UUID{handled.ID}, must(inbox.Unrecorded(f.ctx, []uuid.UUID{handled.ID, parked.ID})).in(f))
	f.Empty(must(other.Unrecorded(f.ctx, []uuid.UUID{handled.ID})).in(f))
}

func checkHandlerPool(f *fixture) {
	pool, tx := f.Driver.HandlerPool(f.DB), f.begin()
	calls := 0
	refusal := pool.Follow(f.ctx, func(ctx context.Context) error {
		calls++
		return must(tx.ExecContext(ctx, "SELECT * FROM no_such_table")).err
	})
	f.Error(refusal)
	f.Equal(1, calls)
	f.NotErrorIs(refusal, driver.ErrFailover)
	f.Equal(refusal, pool.Explain(refusal))
	f.NoError(pool.Explain(nil))
	f.True(pool.IsAnswer(refusal))
	f.True(pool.IsAnswer(nil))
	f.False(pool.IsAnswer(context.DeadlineExceeded))
	f.True(pool.IsConnected(f.ctx, tx))
	f.NoError(tx.Rollback())
	f.False(pool.IsConnected(f.ctx, tx))
}

package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
)

const (
	// crashingRole is the first argument with which the test binary runs crashingConsumer instead of tests.
	crashingRole = "crashing-consumer"
	killed       = 42
	// The killer comes long after a subscription's first messages, and two more of its key follow it.
	crashKeys, crashPerKey, killer = 8, 20, "5:017"
)

// crashingConsumer reads all messages from the start, as after a crash that committed nothing at the broker. It
// returns once all are acknowledged and the killer is a dead letter.
func crashingConsumer(url string, concurrency, batchSize int) error {
	ctx, stop := context.WithTimeout(context.Background(), testenv.Patience)
	defer stop()
	pool, err := pgxpool.New(ctx, url+"&pool_max_conns=10")
	if err != nil {
		return err
	}
	events, err := store.New(pool, store.Config{})
	if err != nil {
		return err
	}
	in, err := inbox.New(events, pool, inbox.Config{
		Consumer: "inventory", MaxAttempts: 2, RetryBackoff: time.Millisecond, PollInterval: 10 * time.Millisecond,
	})
	if err != nil {
		return err
	}
	messages := inTurns(crashKeys, crashPerKey)
	for _, msg := range messages {
		msg.UUID = uuid.NewSHA1(uuid.Nil, msg.Payload).String()
	}
	from := newStream(concurrency, messages...)
	go func() {
		for range time.Tick(10 * time.Millisecond) {
			if dead, _ := events.CountDead(ctx, store.Filter{Consumer: "inventory"}); dead > 0 && from.owed.Load() == 0 {
				stop()
			}
		}
	}()
	err = in.ConsumeBatches(ctx, from, topic, inbox.BatchConfig{Size: batchSize},
		forEach(func(ctx context.Context, tx pgx.Tx, msg *message.Message) error {
			// The work takes a while, so that the killer has neighbours in hand.
			_, err := tx.Exec(ctx, "SELECT pg_sleep(0.005)")
			if string(msg.Payload) == killer {
				os.Exit(killed)
			}
			return errors.Join(err, apply(ctx, tx, msg))
		}))
	return err
}

func runCrashingConsumer(args []string) {
	concurrency, _ := strconv.Atoi(args[1])
	batchSize, _ := strconv.Atoi(args[2])
	if err := crashingConsumer(args[0], concurrency, batchSize); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func TestAMessageThatKillsItsProcessBecomesADeadLetterAndNoOtherIsBlamed(t *testing.T) {
	for name, c := range map[string]struct{ concurrency, batchSize string }{
		"one at a time": {"0", "1"}, "in parallel": {"8", "1"}, "in batches": {"2", "6"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			for crashes := 0; ; crashes++ {
				require.Less(t, crashes, 8)
				consumer := exec.CommandContext(t.Context(), os.Args[0], crashingRole, r.url, c.concurrency, c.batchSize)
				output, err := consumer.CombinedOutput()
				if err == nil {
					break
				}
				require.Equal(t, killed, consumer.ProcessState.ExitCode(), "%s", output)
				require.Zero(t, r.Count("outbox_parked WHERE attempts > 0 AND payload <> $1", []byte(killer)))
				if crashes > 0 || testing.Short() { // Otherwise the next process finds the lease still running.
					r.Exec("UPDATE outbox_subscriptions SET expires_at = now()")
				}
			}
			dead := r.deadLetters(1)[0]
			require.Equal(t, killer, string(dead.PayloadBinary))
			require.Equal(t, 2, dead.Attempts)
			require.Contains(t, dead.LastError, "the process ended")
			r.requireEffectsInKeyOrder(crashKeys*crashPerKey - 3)
		})
	}
}

package delivery

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
)

func keyed(key, id string) *message.Message {
	msg := message.NewMessage(id, nil)
	msg.Metadata[outbox.HeaderAggregateID] = key
	return msg
}

// subscribe runs a dispatcher, with read as its subscriber, until the test ends.
func subscribe(
	ctx context.Context, t *testing.T, concurrency int, read func(context.Context, *Dispatcher),
) <-chan *message.Message {
	t.Helper()
	subscriptions, dispatcher := NewSubscriptions(), NewDispatcher(ctx, concurrency)
	t.Cleanup(subscriptions.Close)
	out, err := subscriptions.Dispatch(ctx, dispatcher, func(ctx context.Context) {
		read(ctx, dispatcher)
		<-ctx.Done()
	})
	require.NoError(t, err)
	return out
}

// feeding returns a subscriber with one feed of these messages, which counts those that it has added.
func feeding(added *atomic.Int64, count int, nth func(int) *message.Message) func(context.Context, *Dispatcher) {
	return func(ctx context.Context, dispatcher *Dispatcher) {
		feed := dispatcher.NewFeed(ctx)
		defer feed.Close()
		for i := 0; i < count && feed.Add(nth(i), func() {}); i++ {
			added.Add(1)
		}
		<-ctx.Done()
	}
}

// offered returns the messages that come without any being answered.
func offered(out <-chan *message.Message) (ids []string, byID map[string]*message.Message) {
	byID = map[string]*message.Message{}
	for {
		synctest.Wait()
		select {
		case msg := <-out:
			ids, byID[msg.UUID] = append(ids, msg.UUID), msg
		default:
			return ids, byID
		}
	}
}

func TestASlowOrFailingKeyDelaysOnlyItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ids := []string{"a1", "b1", "a2", "c1", "b2", "d1"}
		out := subscribe(t.Context(), t, 2, feeding(new(atomic.Int64), len(ids), func(i int) *message.Message { return keyed(ids[i][:1], ids[i]) }))
		expect := func(want ...string) map[string]*message.Message {
			t.Helper()
			got, byID := offered(out)
			require.ElementsMatch(t, want, got)
			return byID
		}
		first := expect("a1", "b1")
		first["b1"].Nack()
		expect("c1")["c1"].Ack()
		expect("d1")["d1"].Ack()
		expect()
		time.Sleep(time.Minute)
		expect("b1")["b1"].Ack()
		expect("b2")
		first["a1"].Ack()
		expect("a2")
	})
}

func TestReadAheadIsBounded(t *testing.T) {
	for name, c := range map[string]struct{ concurrency, payloadBytes, want int }{
		"in messages":               {4, 0, ReadAheadMessages},
		"in bytes":                  {4, 1<<20 - 100, 32},
		"to one that is too large":  {4, 2 * ReadAheadBytes, 1},
		"to none at no concurrency": {0, 0, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			var added atomic.Int64
			payload := make([]byte, c.payloadBytes)
			out := subscribe(t.Context(), t, c.concurrency, feeding(&added, 2*ReadAheadMessages, func(int) *message.Message {
				msg := keyed("k", "id")
				msg.Payload = payload
				return msg
			}))
			_, inHand := offered(out)
			require.EqualValues(t, c.want, added.Load(), name)
			inHand["id"].Ack()
			synctest.Wait()
			require.EqualValues(t, c.want+1, added.Load(), name)
		})
	}
}

func TestAFeedThatFillsTheWindowDoesNotStopAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		out := subscribe(t.Context(), t, 2, func(ctx context.Context, dispatcher *Dispatcher) {
			go feeding(new(atomic.Int64), 2*ReadAheadMessages, func(int) *message.Message { return keyed("hot", "hot") })(ctx, dispatcher)
			time.Sleep(time.Second)
			feeding(new(atomic.Int64), 1, func(int) *message.Message { return keyed("cold", "cold") })(ctx, dispatcher)
		})
		time.Sleep(time.Minute)
		ids, _ := offered(out)
		require.ElementsMatch(t, []string{"hot", "cold"}, ids)
	})
}

func TestMessagesWithoutAKeyWaitForNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ids, _ := offered(subscribe(t.Context(), t, 3, feeding(new(atomic.Int64), 5, func(i int) *message.Message { return keyed("", strconv.Itoa(i)) })))
		require.ElementsMatch(t, []string{"0", "1", "2"}, ids)
	})
}

func TestPassThroughSendsAllInOrderWithoutAcks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		terms := Terms{PassThrough: true}
		ctx := WithTerms(t.Context(), &terms)
		ids, _ := offered(subscribe(ctx, t, 2, feeding(new(atomic.Int64), 4, func(i int) *message.Message { return keyed("k", strconv.Itoa(i)) })))
		require.Equal(t, []string{"0", "1", "2", "3"}, ids)
		require.True(t, terms.Accepted)
		require.Equal(t, 2, cap(terms.Slots))
		require.False(t, NewDispatcher(ctx, 0).ReadsAhead(), "the terms are for one subscription")
	})
}

func TestABatchIsTheOldestMessagesOrWhatCameWithinTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		batches, began := make(chan string, 10), time.Now()
		queue := NewKeyedQueue(make(Slots, 1), Batching{Size: 3, Wait: time.Second}, func(batch []Item) bool {
			words := []string{time.Since(began).String()}
			for _, item := range batch {
				words = append(words, item.Message.UUID)
			}
			batches <- strings.Join(words, " ")
			return true
		})
		for _, id := range []string{"a1", "b1", "a2", "c1", "a3"} {
			queue.Add(Item{Ctx: t.Context(), Message: keyed(id[:1], id), Finish: func(bool) {}})
		}
		go queue.Run(t.Context())
		require.Equal(t, "0s a1 b1 a2", <-batches)
		require.Equal(t, "1s c1 a3", <-batches)
	})
}

// A model broker offers what is unacknowledged, again and again, and takes it all back at random moments.
func TestOrderHoldsAndOnlyWhatWasHandledIsAcknowledged(t *testing.T) {
	const keys, perKey, concurrency = 7, 40, 4
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, 0))
			upTo := func(limit time.Duration) time.Duration {
				mu.Lock()
				defer mu.Unlock()
				return time.Duration(random.Int64N(int64(limit)))
			}
			handled, acknowledged, inHand := map[string]int{}, map[int]bool{}, map[string]*message.Message{}
			mostInHand, allAcknowledged := 0, make(chan struct{})
			out := subscribe(t.Context(), t, concurrency, func(ctx context.Context, dispatcher *Dispatcher) {
				defer close(allAcknowledged)
				for len(acknowledged) < keys*perKey {
					session, end := context.WithTimeout(ctx, upTo(3*time.Second))
					feed := dispatcher.NewFeed(session)
					for i := range keys * perKey {
						key, number := fmt.Sprint(i%keys), i/keys+1
						mu.Lock()
						isOwed := !acknowledged[i]
						mu.Unlock()
						if isOwed {
							feed.Add(keyed(key, strconv.Itoa(number)), func() {
								mu.Lock()
								defer mu.Unlock()
								assert.GreaterOrEqual(t, handled[key], number, "seed %d", seed)
								acknowledged[i] = true
							})
						}
					}
					<-session.Done()
					feed.Close()
					end()
					assert.Zero(t, dispatcher.window.messages, "seed %d", seed)
				}
			})
			handle := func(msg *message.Message) {
				key := msg.Metadata[outbox.HeaderAggregateID]
				number, _ := strconv.Atoi(msg.UUID)
				mu.Lock()
				assert.LessOrEqual(t, number, handled[key]+1, "seed %d", seed)
				assert.True(t, inHand[key] == nil || inHand[key].Context().Err() != nil, "seed %d: a key is in two hands", seed)
				inHand[key] = msg
				live := 0
				for _, other := range inHand {
					if other.Context().Err() == nil {
						live++
					}
				}
				mostInHand = max(mostInHand, live)
				mu.Unlock()
				time.Sleep(upTo(100 * time.Millisecond))
				if upTo(10) == 0 {
					msg.Nack()
					return
				}
				mu.Lock()
				handled[key] = max(handled[key], number)
				mu.Unlock()
				msg.Ack()
			}
			go func() {
				for msg := range out {
					go handle(msg)
				}
			}()
			<-allAcknowledged
			time.Sleep(time.Minute) // The last handlers end.
			mu.Lock()
			defer mu.Unlock()
			require.Equal(t, concurrency, mostInHand, "seed %d", seed)
		})
	}
}

func TestAnInboxGetsRedeliveriesWhileItsParkedMessagesTakeEverySlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var terms Terms
		var acknowledged atomic.Int64
		out := subscribe(WithTerms(t.Context(), &terms), t, 1, func(ctx context.Context, dispatcher *Dispatcher) {
			terms.Slots.Acquire(ctx)
			feed := dispatcher.NewFeed(ctx)
			defer feed.Close()
			for _, id := range []string{"a1", "a2"} {
				feed.AddRedelivery(keyed("a", id), func() { acknowledged.Add(1) })
			}
			<-ctx.Done()
		})
		for _, want := range []string{"a1", "a2"} {
			ids, byID := offered(out)
			require.Equal(t, []string{want}, ids)
			require.True(t, IsRedelivery(byID[want].Context()))
			byID[want].Ack()
		}
		synctest.Wait()
		require.EqualValues(t, 2, acknowledged.Load())
	})
}

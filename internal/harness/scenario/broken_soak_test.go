//go:build soak

package scenario_test

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	wmamqp "github.com/ThreeDotsLabs/watermill-amqp/v3/pkg/amqp"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/internal/broker/delivery"
	"github.com/outbox/outbox/internal/broker/wire"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/harness/scenario"
	"github.com/outbox/outbox/internal/postgres/pgsandbox"
	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// textbook is the usual hand-made relay. With none of its flaws, and alone, it is sound.
type textbook struct {
	marksFirst, hasCursor bool
}

func (b textbook) forward(ctx context.Context, connections sandbox.Pool, transport transports.Transport) error {
	pool, schema := connections.(*pgsandbox.Pool).Pgx, connections.Store().Config().Schema
	for cursor := int64(0); retry.Sleep(ctx, 5*time.Millisecond); {
		// It finishes its batch when it is stopped, and tries again after any failure.
		batch, cancel := context.WithTimeout(context.WithoutCancel(ctx), testenv.Patience)
		_ = pgx.BeginFunc(batch, pool, func(tx pgx.Tx) error {
			rows, _ := tx.Query(batch, `SELECT sequence, id, topic, aggregate_id, aggregate_type, event_type, content_type, schema_version,
				coalesce(convert_to(payload::text, 'UTF8'), payload_binary), headers, created_at
				FROM `+schema+`.outbox_events WHERE sequence > $1 ORDER BY sequence LIMIT 100 FOR UPDATE SKIP LOCKED`, cursor)
			records, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (r driver.Record, _ error) {
				return r, row.Scan(&r.Sequence, &r.ID, &r.Topic, &r.AggregateID, &r.AggregateType, &r.Type,
					&r.ContentType, &r.SchemaVersion, &r.Payload, &r.Headers, &r.CreatedAt)
			})
			for _, r := range records {
				mark := func() {
					_, err = tx.Exec(batch, "DELETE FROM "+schema+".outbox_events WHERE sequence = $1", r.Sequence)
				}
				if b.marksFirst {
					mark()
				}
				msg, _ := wire.Message(&r, "")
				if err != nil || transport.PublishBatch(batch, []transports.Message{msg})[0] != nil {
					break
				}
				if mark(); b.hasCursor {
					cursor = r.Sequence
				}
			}
			return err
		})
		cancel()
	}
	return nil
}

// keyless leaves Kafka's record key out.
type keyless struct{ transports.Transport }

func (k keyless) PublishBatch(ctx context.Context, messages []transports.Message) (outcomes []error) {
	for _, m := range messages {
		m.Key = ""
		outcomes = append(outcomes, k.Transport.PublishBatch(ctx, []transports.Message{m})...)
	}
	return outcomes
}

// silent reports a refusal as an acknowledgement.
type silent struct{ transports.Transport }

func (s silent) PublishBatch(ctx context.Context, messages []transports.Message) (outcomes []error) {
	for _, m := range messages {
		outcome := s.Transport.PublishBatch(ctx, []transports.Message{m})[0]
		if errors.Is(outcome, transports.ErrRejected) {
			outcome = nil
		}
		outcomes = append(outcomes, outcome)
	}
	return outcomes
}

// unconfirmed takes a write to RabbitMQ's socket for an acknowledgement.
type unconfirmed struct {
	transports.Transport
	url  string
	dial target.Dial

	mu      sync.Mutex
	channel *amqp.Channel
}

func (u *unconfirmed) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.channel == nil || u.channel.IsClosed() {
		conn, err := amqp.DialConfig(u.url, amqp.Config{Dial: u.dial.Dial})
		if err == nil {
			u.channel, err = conn.Channel()
		}
		if err != nil {
			return slices.Repeat([]error{errors.Join(transports.ErrUnavailable, err)}, len(messages))
		}
	}
	outcomes := make([]error, len(messages))
	for i, m := range messages {
		publishing, _ := wmamqp.DefaultMarshaler{}.Marshal(m.Message)
		if err := u.channel.PublishWithContext(ctx, m.Topic, "", false, false, publishing); err != nil {
			outcomes[i] = errors.Join(transports.ErrUnavailable, err)
		}
	}
	return outcomes
}

// hasty adds concurrency to a subscriber that has none. It acknowledges each message as soon as it has read it.
type hasty struct {
	message.Subscriber
	concurrency int
}

func (h hasty) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	dispatcher := delivery.NewDispatcher(ctx, h.concurrency)
	messages, err := h.Subscriber.Subscribe(ctx, topic)
	if err != nil {
		return nil, err
	}
	return delivery.NewSubscriptions().Dispatch(ctx, dispatcher, func(ctx context.Context) {
		feed := dispatcher.NewFeed(ctx)
		defer feed.Close()
		for msg := range messages {
			msg.Ack()
			feed.Add(msg.Copy(), func() {})
		}
	})
}

// keyBlind returns a [hasty] subscriber whose dispatcher sees no aggregate ids, so a key's messages overtake each other.
func keyBlind(sound message.Subscriber, concurrency int) message.Subscriber {
	blind := hasty{renameHeader(sound, outbox.HeaderAggregateID, "hidden"), concurrency}
	return renameHeader(blind, "hidden", outbox.HeaderAggregateID)
}

func renameHeader(subscriber message.Subscriber, from, to string) message.Subscriber {
	renaming, _ := message.MessageTransformSubscriberDecorator(func(msg *message.Message) { // It never fails.
		msg.Metadata[to] = msg.Metadata[from]
		delete(msg.Metadata, from)
	})(subscriber)
	return renaming
}

func configFor(t *testing.T, url string) scenario.Config {
	t.Helper()
	broker, err := target.FromURL(url)
	require.NoError(t, err)
	config := scenario.Config{Seed: 1, Events: 500}
	config.Rig.Database = pgsandbox.Provider{Config: testenv.NewDatabase(t).Pool.Config()}
	config.Rig.Broker, config.Rig.Patience = broker, testenv.Patience
	return config
}

func wrapTransport(config *scenario.Config, wrap func(transports.Transport, target.Dial) transports.Transport) {
	open := config.Rig.Broker.Open
	config.Rig.Broker.Open = func(dial target.Dial) (transports.Transport, error) {
		transport, err := open(dial)
		return wrap(transport, dial), err
	}
}

func TestEveryBrokenSetUpIsCaught(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	lost, reordered := func(v history.Verdict) int { return v.Lost }, func(v history.Verdict) int { return v.Reordered }
	forgetful := testenv.Own(t, redistest.Start, "appendonly no")
	for name, c := range map[string]struct {
		scenario, url string
		relay         *textbook
		relays        int
		wrap          func(transports.Transport, target.Dial) transports.Transport
		caught        func(history.Verdict) int
	}{
		"marking before the ack":  {scenario: "broker connections cut", relay: &textbook{marksFirst: true}, relays: 1, caught: lost},
		"SKIP LOCKED, two relays": {scenario: "hot key", relay: &textbook{}, relays: 2, caught: reordered},
		"a last-seen cursor":      {scenario: "concurrent writers", relay: &textbook{hasCursor: true}, relays: 1, caught: lost},
		"no record key on Kafka": {scenario: "hot key", url: kafkatest.Shared(t).URL(), caught: reordered,
			wrap: func(sound transports.Transport, _ target.Dial) transports.Transport { return keyless{sound} }},
		"a broker that keeps nothing": {scenario: "broker killed", url: forgetful.URL(), caught: lost},
		"a hidden refusal": {scenario: "poison event", url: kafkatest.Shared(t).URL(), caught: lost,
			wrap: func(sound transports.Transport, _ target.Dial) transports.Transport { return silent{sound} }},
		"no confirms on RabbitMQ": {scenario: "broker connections cut", url: rabbitmqtest.Shared(t).URL(), caught: lost,
			wrap: func(sound transports.Transport, dial target.Dial) transports.Transport {
				return &unconfirmed{Transport: sound, url: rabbitmqtest.Shared(t).URL(), dial: dial}
			}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := configFor(t, cmp.Or(c.url, redistest.Shared(t).URL()))
			// What is lost is waited for until patience runs out.
			config.Rig.Patience, config.Relays, config.Faults.KillBroker = 15*time.Second, c.relays, forgetful.Crash
			if c.relay != nil {
				config.Rig.Forward = c.relay.forward
			} else if c.wrap != nil {
				wrapTransport(&config, c.wrap)
			}
			verdict, err := scenario.Run(t.Context(), config, scenario.Named(c.scenario))
			require.Positive(t, c.caught(verdict), "%v", err)
			require.Regexp(t, `(?s)(lost|reordered): .*, key "주문-\d+".*enqueued in transaction`, err.Error())
			require.Greater(t, verdict.Delivered, verdict.Committed/4, "it ran, apart from its flaw")
		})
	}
}

func TestTheTextbookRelayPassesWithoutItsFlaws(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	for _, name := range []string{"broker connections cut", "hot key", "concurrent writers"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := configFor(t, redistest.Shared(t).URL())
			config.Rig.Forward, config.Relays = textbook{}.forward, 1
			_, err := scenario.Run(t.Context(), config, scenario.Named(name))
			require.NoError(t, err)
		})
	}
}

func TestEveryBrokenDispatcherIsCaught(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	acksEarly := func(sound message.Subscriber, concurrency int) message.Subscriber { return hasty{sound, concurrency} }
	serial := func(sound message.Subscriber, _ int) message.Subscriber { return sound }
	for name, c := range map[string]struct {
		scenario string
		wrap     func(message.Subscriber, int) message.Subscriber
		// want matches the scenario's error, and is empty if the flaw does no harm in that scenario.
		want string
	}{
		"a key's messages overtake each other": {"slow key", keyBlind, `0 lost, 0 phantom, [1-9]\d* reordered`},
		"acks of what is in hand":              {"concurrent consumers killed", acksEarly, `: [1-9]\d* lost`},
		"the same acks, and no kill":           {"slow key", acksEarly, ""},
		"one message at a time":                {"failing handlers", serial, "to have 8 keys in hand at once"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := configFor(t, redistest.Shared(t).URL())
			config.Events, config.Rig.Patience = 100, 15*time.Second
			open := config.Rig.Broker.OpenSubscriber
			config.Rig.Broker.OpenConcurrentSubscriber = func(dial target.Dial, topic string, n int) (message.Subscriber, error) {
				sound, err := open(dial, topic)
				return c.wrap(sound, n), err
			}
			_, err := scenario.Run(t.Context(), config, scenario.Named(c.scenario))
			if c.want == "" {
				require.NoError(t, err)
				return
			}
			require.Error(t, err)
			require.Regexp(t, c.want, err.Error())
		})
	}
}

// repeating makes sandboxes that show each effect twice, as they would behind an inbox that forgot its records.
type repeating struct{ sandbox.Provider }

func (r repeating) NewSandbox(name string) (sandbox.Sandbox, error) {
	sound, err := r.Provider.NewSandbox(name)
	return repeatingSandbox{sound}, err
}

type repeatingSandbox struct{ sandbox.Sandbox }

func (r repeatingSandbox) NextEffects(ctx context.Context, seen []sandbox.Effect) ([]sandbox.Effect, error) {
	effects, err := r.Sandbox.NextEffects(ctx, seen)
	return slices.Repeat(effects, 2), err
}

func TestNoFaultExcusesASecondEffect(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	config := configFor(t, redistest.Shared(t).URL())
	config.Events, config.Rig.Database = 20, repeating{config.Rig.Database}
	verdict, err := scenario.Run(t.Context(), config, scenario.Named("failing handlers"))
	require.ErrorContains(t, err, "duplicate")
	require.Equal(t, verdict.Committed, verdict.Duplicates)
}

func TestAFaultThatDoesNotStrikeIsNeverAPass(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	sham := func(context.Context, string) (func(context.Context) error, error) {
		return func(context.Context) error { return nil }, nil
	}
	for name, want := range map[string]string{
		"broker killed":          "waiting for publishing to fail",
		"leader killed":          "waiting for a client to notice",
		"database killed":        "waiting for the database to be down",
		"poison event":           "not run: the broker took the poison event",
		"broker connections cut": "not run: the transport does not connect through",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			config := configFor(t, redistest.Shared(t).URL())
			config.Events, config.Rig.Patience = 20, 8*time.Second
			config.Faults = target.Faults{KillBroker: sham, KillLeader: sham, KillDatabase: sham}
			open := config.Rig.Broker.Open
			config.Rig.Broker.Open = func(target.Dial) (transports.Transport, error) { return open(new(net.Dialer).DialContext) }
			config.Rig.Broker.Poison = func(*outbox.Event) {}
			_, err := scenario.Run(t.Context(), config, scenario.Named(name))
			require.ErrorContains(t, err, want)
		})
	}
}

// stuck repeats its first message without end, and never closes.
type stuck struct {
	message.Subscriber
	released context.Context
}

func (s stuck) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	messages, err := s.Subscriber.Subscribe(ctx, topic)
	repeats := make(chan *message.Message)
	go func() {
		for first := <-messages; first != nil && retry.Sleep(ctx, time.Millisecond); {
			select {
			case repeats <- first.Copy():
			case <-ctx.Done():
			}
		}
	}()
	return repeats, err
}

func (s stuck) Close() error {
	<-s.released.Done()
	return s.Subscriber.Close()
}

func TestASubscriberThatIsStuckFailsAndDoesNotHang(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	config := configFor(t, redistest.Shared(t).URL())
	config.Events, config.Rig.Patience = 20, 4*time.Second
	open := config.Rig.Broker.OpenSubscriber
	config.Rig.Broker.OpenSubscriber = func(dial target.Dial, topic string) (message.Subscriber, error) {
		subscriber, err := open(dial, topic)
		return stuck{subscriber, t.Context()}, err
	}
	_, err := scenario.Run(t.Context(), config, scenario.Named("hot key"))
	require.ErrorContains(t, err, "waiting for the consumer to get all")
	require.ErrorContains(t, err, "does its Close return?")
}

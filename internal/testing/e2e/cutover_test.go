package e2e

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/support/retry"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// shop is the example of that name, with two relays and two inventory processes.
type shop struct {
	t                 *testing.T
	orders, inventory *testenv.Database
	brokers           map[string]string
	consumerProgram   string
	relays, consumers [2]*process
	kills             int
}

// pace suspends the order service while the consumers are far behind. Its customers share
// each disk sync and a consumer pays two per event, so on a slow disk they would never catch up.
func (s *shop) pace(service *process) (stop func()) {
	const mostBehind = 200
	return testenv.Background(s.t, func(ctx context.Context) error {
		for retry.Sleep(ctx, 200*time.Millisecond) {
			var written, handled int
			ctx, signal := context.WithoutCancel(ctx), syscall.SIGCONT
			if err := errors.Join(
				s.orders.Pool.QueryRow(ctx, "SELECT count(*) FROM outbox_log").Scan(&written),
				s.inventory.Pool.QueryRow(ctx, "SELECT count(*) FROM outbox_events").Scan(&handled),
			); err != nil {
				return err
			}
			if written-handled > mostBehind {
				signal = syscall.SIGSTOP
			}
			_ = service.cmd.Process.Signal(signal) // If it has ended, the test finds no more events.
		}
		_ = service.cmd.Process.Signal(syscall.SIGCONT) // As above.
		return nil
	})
}

// rollRelays restarts the relays one by one, with a file that sends everything to some brokers.
func (s *shop) rollRelays(to string) {
	s.t.Helper()
	text := []byte("routes: [{topic: '*', to: [" + to + "]}]\nbrokers:\n")
	for name, url := range s.brokers {
		text = append(text, "  "+name+": "+url+"\n"...)
	}
	file := filepath.Join(s.t.TempDir(), "outbox.yaml")
	require.NoError(s.t, os.WriteFile(file, text, 0o600))
	for i, old := range s.relays {
		if old != nil {
			old.terminate()
		}
		s.relays[i] = startRelay(s.t, s.orders.URL, "", "--config", file)
		s.relays[i].waitForShards(s.orders)
		s.waitForMore(s.orders, "outbox_history")
	}
}

func (s *shop) startConsumer(i int, broker string) {
	s.t.Helper()
	s.consumers[i] = startProcess(s.t, s.consumerProgram, []string{"INVENTORY_DATABASE_URL=" + s.inventory.URL, "OUTBOX_BROKER_URL=" + s.brokers[broker]})
	s.consumers[i].waitForLog("Starting handler")
}

func (s *shop) restartConsumer(i int, broker string) {
	s.t.Helper()
	s.startConsumer(i, broker)
	s.waitForMore(s.inventory, "movements")
}

// killConsumers strikes while a handler has written its movement and not committed, and
// starts them again one by one, on the given brokers.
func (s *shop) killConsumers(next ...string) {
	s.t.Helper()
	lock := s.inventory.Begin()
	_, err := lock.Exec(s.t.Context(), "LOCK outbox_events IN SHARE MODE")
	require.NoError(s.t, err)
	testenv.WaitFor(s.t, "a handler to be under way", func() bool {
		return s.inventory.Count("pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'") > 0
	})
	for _, consumer := range s.consumers {
		consumer.kill()
		s.kills++
	}
	require.NoError(s.t, lock.Rollback(s.t.Context()))
	for i, broker := range next {
		s.restartConsumer(i, broker)
	}
}

func (s *shop) waitForMore(db *testenv.Database, rows string) {
	s.t.Helper()
	target := db.Count(rows) + 50
	testenv.WaitFor(s.t, "more rows in "+rows, func() bool { return db.Count(rows) >= target })
}

// cutOver takes the steps in docs/switching-brokers.md.
func (s *shop) cutOver(from, to string) {
	s.t.Helper()
	succeed(s.t, s.orders, "subscribe", "--broker-url", s.brokers[to], "--consumer", "inventory", "--topic", "order")
	s.rollRelays(from + ", " + to)
	succeed(s.t, s.orders, "await", "--require-mirror", "--inbox-url", s.inventory.URL, "--consumer", "inventory", "--topic", "order", "--timeout", testenv.Patience.String())
	s.killConsumers(from, to)
	s.consumers[0].terminate()
	s.restartConsumer(0, to)
	s.rollRelays(to)
}

// The cut-over is from Redis to RabbitMQ, and with -every-broker on to Kafka.
func TestACutOverBetweenBrokers(t *testing.T) {
	redis := testenv.Own(t, redistest.Start)
	s := &shop{
		t: t, orders: testenv.NewDatabase(t), inventory: testenv.NewDatabase(t), consumerProgram: builder("examples/shop/inventory", "-race")(t),
		brokers: map[string]string{"redis": redis.URL(), "rabbitmq": rabbitmqtest.Shared(t).URL()},
	}
	raceBuild(t)
	plainBuild(t)
	s.startConsumer(0, "redis")
	s.startConsumer(1, "redis")
	service := startProcess(t, builder("examples/shop/orders")(t), []string{"OUTBOX_DATABASE_URL=" + s.orders.URL}, "-customers", "20", "-pause", "200ms", "-pay-within", "1h")
	stopPacing := s.pace(service)
	s.rollRelays("redis")

	s.cutOver("redis", "rabbitmq")
	redis.Kill()
	last := "rabbitmq"
	if *everyBroker {
		last, s.brokers["kafka"] = "kafka", kafkatest.Shared(t).URL()
		s.cutOver("rabbitmq", last)
	}
	s.killConsumers(last, last)

	stopPacing()
	service.terminate()
	s.orders.WaitUntilDrained()
	succeed(t, s.orders, "await", "--inbox-url", s.inventory.URL, "--consumer", "inventory", "--topic", "order", "--timeout", testenv.Patience.String())
	s.inventory.WaitForCount(0, "outbox_parked")
	require.Equal(t,
		testenv.Column[string](s.orders, "SELECT concat_ws(' ', id, quantity, ARRAY(SELECT generate_series(1, revision))) FROM orders ORDER BY id"),
		testenv.Column[string](s.inventory, "SELECT concat_ws(' ', order_id, sum(change), array_agg(revision ORDER BY id)) FROM movements GROUP BY order_id ORDER BY order_id"),
		"each order has every revision once, in order, and its quantity reserved")
	events := s.orders.Count("outbox_history")
	require.Equal(t, events, s.inventory.Count("outbox_events"), "one follow-up each")
	require.GreaterOrEqual(t, testenv.Value[int](s.inventory, "SELECT max(id) FROM movements")-events, s.kills/len(s.consumers), "each round of kills undid a movement")
	t.Logf("%d events took effect once, through %d kills", events, s.kills)
}

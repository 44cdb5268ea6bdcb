package browser

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/console"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/redisstreams"
)

var (
	operator = console.Access{Actor: "ada", MayLook: true, MaySeePayloads: true, MayAct: true}
	quiet    = slog.New(slog.DiscardHandler)
)

// shop is a relay, Redis and the consumer "inventory". Until it is mended, the relay rejects the events of one
// aggregate, and the consumer gives up on those of another.
type shop struct {
	transports.Transport
	db    *databases.Database
	inbox *store.Store
	topic string
	// unsendable and unhandleable are those aggregates, and reason is their error.
	unsendable, unhandleable, reason string
	isMended                         atomic.Bool
	// effects has a line for each event that was handled.
	effects testenv.Log
}

func (s *shop) PublishBatch(ctx context.Context, messages []transports.Message) (outcomes []error) {
	for i, m := range messages {
		if m.Key == s.unsendable && !s.isMended.Load() {
			outcomes = append(outcomes, fmt.Errorf("%w: %s", transports.ErrRejected, s.reason))
		} else {
			outcomes = append(outcomes, s.Transport.PublishBatch(ctx, messages[i:i+1])...)
		}
	}
	return outcomes
}

func (*shop) Traits() transports.Traits { return transports.Traits{} }

func (s *shop) handle(_ context.Context, _ inbox.NoTx, msg *message.Message) error {
	if msg.Metadata[outbox.HeaderAggregateID] == s.unhandleable && !s.isMended.Load() {
		return inbox.Permanent(errors.New(s.reason))
	}
	fmt.Fprintln(&s.effects, msg.Metadata[outbox.HeaderEventType])
	return nil
}

func newShop(db *databases.Database) *shop {
	return &shop{db: db, inbox: db.Store, topic: testenv.Name(), unsendable: "order-1", unhandleable: "order-2", reason: "it is too odd"}
}

func (s *shop) open(t *testing.T, relayName string) {
	t.Helper()
	url := redistest.Shared(t).URL()
	publisher, publisherErr := redisstreams.Open(url)
	subscriber, subscriberErr := redisstreams.OpenSubscriber(url, transports.SubscriberConfig{Consumer: "inventory", Logger: quiet})
	in, inboxErr := inbox.NewWithoutTx(s.inbox, inbox.Config{Consumer: "inventory", Logger: quiet})
	s.Transport = publisher
	relay, relayErr := forwarder.New(s.db.Store, s, forwarder.Config{Name: relayName, Logger: quiet})
	require.NoError(t, errors.Join(publisherErr, subscriberErr, inboxErr, relayErr))
	t.Cleanup(func() { require.NoError(t, errors.Join(publisher.Close(), subscriber.Close())) })
	testenv.Background(t, relay.Run)
	testenv.Background(t, func(ctx context.Context) error { return in.Consume(ctx, subscriber, s.topic, s.handle) })
}

// serve returns the address of a console that is mounted below a path.
func (s *shop) serve(t *testing.T, access func() console.Access) string {
	t.Helper()
	config := console.Config{Authorize: func(*http.Request) console.Access { return access() }, Logger: quiet}
	if s.inbox != s.db.Store {
		config.Inboxes = []*store.Store{s.inbox}
	}
	handler, err := console.New(s.db.Store, config)
	require.NoError(t, err)
	mux := http.NewServeMux()
	mux.Handle("/admin/outbox/", http.StripPrefix("/admin/outbox", handler))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	return server.URL + "/admin/outbox/"
}

func asOperator() console.Access { return operator }

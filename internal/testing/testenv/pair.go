package testenv

import (
	"context"
	"net"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/harness/proxy"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/store"
)

// Pair is one test's PostgreSQL primary and standby, with a way to make the first primary
// (the server that began in that role) hang.
type Pair struct {
	*servers.PostgresPair
	tb           testing.TB
	firstAddress string
	// toFirst is a proxy that can stall connections. Pools configured by Settings reach the first primary through it.
	toFirst *proxy.Client
}

// NewPair starts the primary. It skips the test under `go test -short`, since a failover is slow.
func NewPair(tb testing.TB) *Pair {
	tb.Helper()
	Slow(tb)
	pair := Own(tb, servers.StartPostgresPair)
	return &Pair{PostgresPair: pair, tb: tb, firstAddress: pair.Primary.Address(), toFirst: new(proxy.Network).NewClient()}
}

// Settings returns the configuration of a pool that lists both servers, with the URL parameters that the docs advise.
// The pool has four connections, which is the smallest size that pgx gives by default.
func (p *Pair) Settings(db *Database) *pgxpool.Config {
	p.tb.Helper()
	config, err := pgxpool.ParseConfig(p.URL(db.Name) + "&target_session_attrs=read-write&connect_timeout=5&pool_max_conns=4")
	require.NoError(p.tb, err)
	direct := config.ConnConfig.DialFunc
	config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address == p.firstAddress {
			return p.toFirst.Dial(ctx, network, address)
		}
		return direct(ctx, network, address)
	}
	return config
}

// HangAndPromote has the first primary accept connections and answer none, and promotes an up-to-date standby.
func (p *Pair) HangAndPromote() {
	p.tb.Helper()
	require.NoError(p.tb, p.StartStandby(p.tb.Context()))
	p.toFirst.Stall(true)
	p.tb.Cleanup(p.toFirst.Sever) // Closing a pool would wait for the hung connections.
	require.NoError(p.tb, p.AwaitStandby(p.tb.Context()))
	require.NoError(p.tb, p.Promote(p.tb.Context()))
}

// On returns the same database on another server, such as a promoted standby.
func (db *Database) On(server *servers.Postgres) *Database {
	db.tb.Helper()
	other := &Database{Name: db.Name, URL: server.URL(db.Name), tb: db.tb}
	other.Pool = Pool(db.tb, other.URL)
	var err error
	other.Store, err = store.New(other.Pool, store.Config{})
	require.NoError(db.tb, err)
	return other
}

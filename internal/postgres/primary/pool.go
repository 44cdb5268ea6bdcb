// Package primary keeps a user's PostgreSQL pool on the primary server when that moves.
//
// A pool chooses a server only when it connects, and keeps a connection for as long as that
// looks healthy. After a failover its connections may lead to a server that is up and read-only,
// or that has hung. This package notices both, and gets rid of those connections. Whether
// the next ones reach the new primary is up to the pool's settings, which [Pool.Advise] checks.
package primary

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

// Pool is a user's pgx or database/sql pool. It is safe for concurrent use.
type Pool struct {
	acquire func(ctx context.Context, use func(*pgx.Conn) error) error
	// dropConnections closes the idle connections. A pgx pool also closes the busy ones as they come back.
	dropConnections func()
	size            func() int
	// pgx is nil for database/sql.
	pgx *pgxpool.Pool

	watch *watch
	// filledFrom is the server that was the primary when the pool's connections were made.
	filledFrom atomic.Pointer[primaryServer]
	// lastConfig holds the settings of the newest connection, since database/sql shows a pool's settings in no other way.
	lastConfig atomic.Pointer[pgconn.Config]
	advised    sync.Once
}

// OnPgx wraps a pgx pool. It does not touch the database.
func OnPgx(pool *pgxpool.Pool) *Pool {
	p := &Pool{pgx: pool, dropConnections: pool.Reset, size: func() int { return int(pool.Stat().MaxConns()) }}
	p.acquire = func(ctx context.Context, use func(*pgx.Conn) error) error { return usePgx(ctx, pool, use) }
	p.watch = &watch{pool: p}
	return p
}

type mayHangKey struct{}

// MayHang returns a context for [Pool.Use] with a function that may never return, such as a user's handler. Soon after
// that context ends, a pgx pool's connection is taken from the function and cut. database/sql does much the same by itself.
func MayHang(ctx context.Context) context.Context { return context.WithValue(ctx, mayHangKey{}, true) }

// cutDelay is how long a function that heeds its context has to give its connection back in the usual way.
const cutDelay = 250 * time.Millisecond

// usePgx runs use on one of a pgx pool's connections.
func usePgx(ctx context.Context, pool *pgxpool.Pool, use func(*pgx.Conn) error) error {
	pooled, err := pool.Acquire(ctx)
	if err != nil {
		return err
	}
	conn := pooled.Conn()
	var leavesUse sync.Once
	if ctx.Value(mayHangKey{}) != nil {
		stopWatching := context.AfterFunc(ctx, func() {
			time.AfterFunc(cutDelay, func() { leavesUse.Do(func() { cut(ctx, pooled.Hijack().PgConn()) }) })
		})
		defer stopWatching()
	}
	defer leavesUse.Do(func() {
		if !conn.IsClosed() || !isUnanswered(context.Cause(ctx)) {
			pooled.Release()
			return
		}
		// The pool would keep this connection's place for 15 s, waiting for the server to confirm the close.
		pooled.Hijack()
		if hook := pool.Config().BeforeClose; hook != nil {
			hook(conn)
		}
	})
	return use(conn)
}

// cut ends a connection that another goroutine may be using, and so its transaction.
func cut(ctx context.Context, conn *pgconn.PgConn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	// A server that is running a statement notices a closed socket only when that ends.
	_ = conn.CancelRequest(ctx)
	_ = conn.Conn().Close()
}

// OnSQL wraps a database/sql pool. It does not touch the database. [Pool.Use] needs pgx's driver.
func OnSQL(db *sql.DB) *Pool {
	p := &Pool{dropConnections: func() { dropIdleSQL(db) }, size: func() int { return db.Stats().MaxOpenConnections }}
	p.acquire = func(ctx context.Context, use func(*pgx.Conn) error) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		return conn.Raw(func(driverConn any) error {
			pgxConn, ok := driverConn.(*stdlib.Conn)
			if !ok {
				return fmt.Errorf("%w: the driver's connection is a %T; "+
					"open the database with the \"pgx\" driver, or use store.New",
					errors.ErrUnsupported, driverConn)
			}
			return use(pgxConn.Conn())
		})
	}
	p.watch = &watch{pool: p}
	return p
}

// dropIdleSQL closes a pool's idle connections. database/sql has no call for that, so this takes each one out and
// reports it as bad. A connection to a hung server fails the ping on its way out of the pool, and is discarded too.
func dropIdleSQL(db *sql.DB) {
	ctx, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
	defer cancel()
	var dropping sync.WaitGroup
	for range db.Stats().Idle {
		dropping.Go(func() {
			if conn, err := db.Conn(ctx); err == nil {
				_ = conn.Raw(func(driverConn any) error {
					if pgxConn, ok := driverConn.(*stdlib.Conn); ok {
						_ = pgxConn.Conn().Close(ctx) // If db wraps a pgx pool, that pool would reuse an open connection.
					}
					return sqldriver.ErrBadConn
				})
			}
		})
	}
	dropping.Wait()
}

// Size returns the most connections that the pool opens, or 0 if it has no limit.
func (p *Pool) Size() int { return p.size() }

// Beside makes p share another pool's knowledge of which server is the primary, and returns p. Both
// must lead to the same database. It must be called before p is used.
func (p *Pool) Beside(other *Pool) *Pool {
	p.watch = other.watch
	return p
}

// Use runs a function on one of the pool's connections. If that fails because the server
// takes no writes, the error is a [ReadOnlyError].
func (p *Pool) Use(ctx context.Context, use func(*pgx.Conn) error) error {
	return p.acquire(ctx, func(conn *pgx.Conn) error {
		backend, err := p.identifyOnce(ctx, conn)
		if err != nil {
			return err
		}
		if called, isFollowed := ctx.Value(calledServer{}).(*atomic.Pointer[string]); isFollowed {
			called.Store(&backend.startedAt)
		}
		return backend.explain(use(conn))
	})
}

// identifyOnce returns what is at the other end of a connection. It asks only at the connection's first use.
func (p *Pool) identifyOnce(ctx context.Context, conn *pgx.Conn) (backend, error) {
	remembered := conn.PgConn().CustomData()
	found, isKnown := remembered[backendKey].(backend)
	if !isKnown {
		var err error
		if found, err = identify(ctx, conn.PgConn()); err != nil {
			return found, err
		}
		remembered[backendKey] = found
	}
	// Another Pool around the same underlying pool may have identified this connection already, so the connection can
	// be known while p has yet to learn the settings and the primary.
	if !isKnown || p.lastConfig.Load() == nil {
		p.lastConfig.Store(conn.Config().Config.Copy())
	}
	if !isKnown || p.watch.current.Load() == nil {
		p.watch.note(found)
	}
	return found, nil
}

package sqlitesandbox

import (
	"context"
	"database/sql/driver"
	"errors"
	"io"
	"net"
	"strings"

	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/sqlite/sqlitepool"
)

// The harness kills and freezes a process, and cuts it off from its database, by acting on its network connections. So each
// SQLite connection here has a socket too, and sends a byte there and back before each transaction and after an
// application's commit. It does not within a transaction: a process that froze there would stop all others, which the docs
// state and no test need show.

var (
	errCutOff  = errors.New("an injected fault has cut the connection")
	errBlocked = errors.New("an injected fault has refused the acknowledgement")
)

type connector struct {
	sandbox *Sandbox
	driver  driver.Driver
	dial    sandbox.Dial
}

func (c connector) Driver() driver.Driver { return c.driver }

// sqliteConn is what every SQLite driver's connection can do.
type sqliteConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ExecerContext
	driver.QueryerContext
}

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	crashes, isDown := c.sandbox.state()
	if isDown {
		return nil, errCutOff
	}
	socket, err := c.dial(ctx, "tcp", c.sandbox.echo.Addr().String())
	if err != nil {
		return nil, err
	}
	const busyMilliseconds = 60_000
	opened, err := c.driver.Open(sqlitepool.DSN(c.sandbox.path(crashes), busyMilliseconds))
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return &connection{sqliteConn: opened.(sqliteConn), sandbox: c.sandbox, socket: socket, crashes: crashes}, nil
}

// connection is an SQLite connection that faults can reach.
type connection struct {
	sqliteConn
	sandbox *Sandbox
	socket  net.Conn
	// crashes is how many the sandbox had had when the connection was opened.
	crashes          int
	isInTx, isCutOff bool
}

// IsValid implements [driver.Validator].
func (c *connection) IsValid() bool {
	crashes, _ := c.sandbox.state()
	return !c.isCutOff && crashes == c.crashes
}

// roundTrip waits while the network is stalled, and fails if it is cut or the database has crashed.
func (c *connection) roundTrip(ctx context.Context) error {
	if _, isDirect := c.socket.(*net.TCPConn); !isDirect && !c.isInTx {
		defer context.AfterFunc(ctx, func() { _ = c.socket.Close() })()
		echoed := []byte{0}
		_, err := c.socket.Write(echoed)
		if err == nil {
			_, err = io.ReadFull(c.socket, echoed)
		}
		c.isCutOff = c.isCutOff || err != nil
	}
	if !c.IsValid() {
		return errCutOff
	}
	return nil
}

// unlessCrashed makes a call that can change the file, and keeps a crash from copying the file meanwhile.
func (c *connection) unlessCrashed(call func() error) error {
	c.sandbox.life.RLock()
	defer c.sandbox.life.RUnlock()
	if c.sandbox.crashes != c.crashes {
		return errCutOff
	}
	return call()
}

func (c *connection) Ping(ctx context.Context) error { return c.roundTrip(ctx) }

func (c *connection) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if err := c.roundTrip(ctx); err != nil {
		return nil, err
	}
	return c.sqliteConn.QueryContext(ctx, query, args)
}

func (c *connection) ExecContext(
	ctx context.Context, statement string, args []driver.NamedValue,
) (result driver.Result, _ error) {
	if err := c.roundTrip(ctx); err != nil {
		return nil, err
	}
	refused := c.sandbox.refusedAcknowledgements.Load()
	if refused != nil && strings.Contains(statement, c.sandbox.Qualify("INSERT INTO sandbox_history")) {
		refused.Add(1)
		return nil, errBlocked
	}
	err := c.unlessCrashed(func() (err error) {
		result, err = c.sqliteConn.ExecContext(ctx, statement, args)
		return err
	})
	if err == nil {
		c.isInTx = strings.HasPrefix(statement, "BEGIN") || c.isInTx && statement != "COMMIT" && statement != "ROLLBACK"
	}
	return result, err
}

func (c *connection) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	if err := c.roundTrip(ctx); err != nil {
		return nil, err
	}
	tx, err := c.sqliteConn.BeginTx(ctx, options)
	c.isInTx = err == nil
	return transaction{tx, c}, err
}

func (c *connection) Close() error {
	c.sandbox.life.RLock() // Closing the last connection moves the log into the file.
	defer c.sandbox.life.RUnlock()
	return errors.Join(c.sqliteConn.Close(), c.socket.Close())
}

type transaction struct {
	driver.Tx
	conn *connection
}

func (t transaction) Commit() error {
	t.conn.isInTx = false
	if err := t.conn.unlessCrashed(t.Tx.Commit); err != nil {
		return err
	}
	return t.conn.roundTrip(context.Background())
}

func (t transaction) Rollback() error {
	t.conn.isInTx = false
	return t.conn.unlessCrashed(t.Tx.Rollback)
}

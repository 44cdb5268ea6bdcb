package sqlstore

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// This file has the ways in which the driver uses connections of its own.

// idleLimit is how long a frozen process keeps the locks of one of these transactions.
const idleLimit = 10 * time.Second

// Use borrows a connection from the pool. On it, each statement commits by itself.
func (d *Driver) Use(ctx context.Context, use func(Conn) error) error {
	borrowed, err := d.db.Conn(ctx)
	if err != nil {
		return d.explain(err)
	}
	defer borrowed.Close()
	c := Conn{on: borrowed, borrowed: borrowed, names: d.names, finishesStatements: d.Dialect().HasOneWriter}
	err = use(c)
	if err != nil && d.engine.Classify(err) == ReadOnly {
		c.Discard() // After a failover, a new connection to the same address reaches the new primary.
	}
	return d.explain(err)
}

// read is [Driver.Use] for a function that returns a value.
func read[T any](ctx context.Context, d *Driver, query func(Conn) (T, error)) (value T, _ error) {
	err := d.Use(ctx, func(c Conn) (err error) {
		value, err = query(c)
		return err
	})
	return value, err
}

// count returns the number of a table's rows that meet a condition.
func (d *Driver) count(ctx context.Context, t table, where string) (int64, error) {
	return read(ctx, d, func(c Conn) (int64, error) {
		return Value[int64](ctx, c, "SELECT count(*) FROM "+t.name+" WHERE "+where)
	})
}

// Transact runs body in a transaction. It starts again after a deadlock, so body must set all of its results afresh.
func (d *Driver) Transact(ctx context.Context, body func(Conn) error) error {
	return d.useToWrite(ctx, func(c Conn) error {
		return d.engine.Transact(ctx, c, idleLimit, func() error { return body(c) })
	})
}

// write runs one statement as a transaction, and returns how many rows it inserted or deleted.
func (d *Driver) write(ctx context.Context, statement string, args ...any) (changed int64, _ error) {
	run := d.useToWrite
	if d.Dialect().HasOneWriter {
		run = d.Transact // It waits for the write lock in a way that ctx can end.
	}
	err := run(ctx, func(c Conn) (err error) {
		changed, err = c.Change(ctx, statement, args...)
		return err
	})
	return changed, err
}

// useToWrite is [Driver.Use] for a function that makes one transaction. It calls that again after a deadlock.
func (d *Driver) useToWrite(ctx context.Context, use func(Conn) error) error {
	endTurn, err := d.awaitWriteTurn(ctx)
	if err != nil {
		return err
	}
	defer endTurn()
	return d.Use(ctx, func(c Conn) error {
		for {
			if err := use(c); err == nil || d.engine.Classify(err) != Deadlock {
				return err
			}
		}
	})
}

// awaitWriteTurn queues the caller behind this driver's other transactions, if the database has one writer at a time.
// SQLite itself keeps no queue, so a busy consumer would starve a relay. The function endTurn is safe to repeat.
func (d *Driver) awaitWriteTurn(ctx context.Context) (endTurn func(), _ error) {
	if d.writeTurn == nil {
		return func() {}, nil
	}
	if err := d.writeTurn.Acquire(ctx, 1); err != nil {
		return nil, fmt.Errorf("wait for a transaction, such as a handler's, that has the database's one write lock: %w", err)
	}
	return sync.OnceFunc(func() { d.writeTurn.Release(1) }), nil
}

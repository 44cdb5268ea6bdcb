package sqlstore

import (
	"context"
	"fmt"
	"slices"
)

// This file changes rows without waiting for any that another transaction has locked.

// step is how many rows one transaction changes, in a job that may have any number.
const step = 1000

// lockFree locks those of some rows that meet a condition and that no other transaction has locked, and returns their keys.
func (d *Driver) lockFree(ctx context.Context, c Conn, t table, keys []int64, where string) ([]int64, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	return Column[int64](ctx, c, fmt.Sprintf("SELECT %s FROM %s WHERE %s ORDER BY %[1]s %[4]s",
		t.key, d.engine.InOrder(t.name, t.key, keys), where, d.syntax.SkipLocked(t.name)))
}

// change changes rows that its transaction has locked, given their keys, of which there is at least one.
type change func(ctx context.Context, c Conn, keys []int64) error

// changeFree changes, in one transaction, those of some rows that still meet a condition and are not locked.
func (d *Driver) changeFree(ctx context.Context, t table, keys []int64, where string, apply change) (int64, error) {
	var locked []int64
	err := d.Transact(ctx, func(c Conn) (err error) {
		if locked, err = d.lockFree(ctx, c, t, keys, where); err != nil || len(locked) == 0 {
			return err
		}
		return apply(ctx, c, locked)
	})
	if err != nil {
		return 0, err
	}
	return int64(len(locked)), nil
}

// changeInSteps changes the rows that meet a condition now, in short transactions that pass over locked rows.
func (d *Driver) changeInSteps(ctx context.Context, t table, where string, apply change) (total int64, _ error) {
	keys, err := read(ctx, d, func(c Conn) ([]int64, error) {
		return Column[int64](ctx, c, "SELECT "+t.key+" FROM "+t.name+" WHERE "+where)
	})
	if err != nil {
		return 0, err
	}
	slices.Sort(keys)
	for some := range slices.Chunk(keys, step) {
		changed, err := d.changeFree(ctx, t, some, where, apply)
		if total += changed; err != nil {
			return total, err
		}
	}
	return total, nil
}

// deleting returns the change that deletes rows.
func (d *Driver) deleting(t table) change {
	return func(ctx context.Context, c Conn, keys []int64) error {
		return c.Exec(ctx, d.engine.DeleteByNumber(t.name, t.key, keys))
	}
}

// setting returns the change that makes the assignments of a SET clause.
func setting(t table, assignments string) change {
	return func(ctx context.Context, c Conn, keys []int64) error {
		return c.Exec(ctx, fmt.Sprintf("UPDATE %s SET %s WHERE %s IN (%s)", t.name, assignments, t.key, numbers(keys)))
	}
}

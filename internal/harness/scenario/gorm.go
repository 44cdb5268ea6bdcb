package scenario

import (
	"context"

	"gorm.io/gorm"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/database/gormdb"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/ormadapter"
)

// openGORM returns a function that begins GORM transactions on the connection pool that the run's writers share.
// It is here and not in package rig, which the outbox command imports, so that the command does not link GORM.
func openGORM(r *rig.Rig) (rig.BeginFunc, error) {
	db, err := gormdb.Open(r.WriterPool.DB())
	if err != nil {
		return nil, err
	}
	plugin, err := ormadapter.New(db, r.WriterPool.Store().Config())
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) (sandbox.Tx, error) {
		tx := db.WithContext(ctx).Begin()
		return gormTx{tx, plugin}, tx.Error
	}, nil
}

// gormTx is a GORM transaction. Its methods ignore their contexts, since GORM keeps the one that it began with.
type gormTx struct {
	db     *gorm.DB
	plugin *ormadapter.Outbox
}

func (tx gormTx) Exec(_ context.Context, sql string) error { return tx.db.Exec(sql).Error }

func (tx gormTx) Enqueue(_ context.Context, events []outbox.Event) error {
	return tx.plugin.Enqueue(tx.db, events...)
}

func (tx gormTx) Commit(context.Context) error { return tx.db.Commit().Error }

func (tx gormTx) Rollback(context.Context) error { return tx.db.Rollback().Error }

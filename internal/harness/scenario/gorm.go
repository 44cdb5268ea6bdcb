package scenario

import (
	"context"
	"database/sql"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver/sandbox"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/ormadapter"
)

// openGORM returns a function that begins GORM transactions on the connection pool that the run's writers share.
// It is here and not in package rig, which the outbox command imports, so that the command does not link GORM.
func openGORM(r *rig.Rig, dialector func(*sql.DB) gorm.Dialector) (rig.BeginFunc, error) {
	if dialector == nil {
		dialector = func(db *sql.DB) gorm.Dialector { return postgres.New(postgres.Config{Conn: db}) }
	}
	db, err := gorm.Open(dialector(r.WriterPool.DB()), &gorm.Config{Logger: logger.Discard})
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

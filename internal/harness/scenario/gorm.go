package scenario

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5/stdlib"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/ormadapter"
)

func gormDriver(r *rig.Rig) (rig.Driver, *sql.DB, error) {
	pool := stdlib.OpenDBFromPool(r.WriterPool)
	db, err := gorm.Open(postgres.New(postgres.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return nil, pool, err
	}
	box, err := ormadapter.New(db, r.StoreConfig())
	return func(ctx context.Context) (rig.Tx, error) {
		tx := db.WithContext(ctx).Begin()
		return gormTx{tx, box}, tx.Error
	}, pool, err
}

// gormTx has its context from Begin.
type gormTx struct {
	db  *gorm.DB
	box *ormadapter.Outbox
}

func (tx gormTx) Exec(_ context.Context, sql string) error { return tx.db.Exec(sql).Error }

func (tx gormTx) Enqueue(_ context.Context, events []outbox.Event) error {
	return tx.box.Enqueue(tx.db, events...)
}

func (tx gormTx) Commit(context.Context) error { return tx.db.Commit().Error }

func (tx gormTx) Rollback(context.Context) error { return tx.db.Rollback().Error }

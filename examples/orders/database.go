package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/glebarez/sqlite"
	"gorm.io/driver/mysql"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/schema"

	"github.com/outbox/outbox/internal/database"
)

// openDatabase connects to the database that a URL names, or else to a file that closeDatabase removes.
// It reads URLs as the outbox command does. A service knows its database, and just calls gorm.Open.
func openDatabase(ctx context.Context, url string) (_ *gorm.DB, closeDatabase func(), err error) {
	folder, err := os.MkdirTemp("", "outbox-orders-")
	if err != nil {
		return nil, nil, err
	}
	if url == "" {
		url = "sqlite:" + filepath.Join(folder, "orders.db")
	}
	var pool database.Pool
	parsed, err := database.Parse(url)
	if err == nil {
		pool, err = parsed.Connect(ctx, database.ConnectOptions{Timeout: 10 * time.Second, URLName: "the URL", MayCreate: true})
	}
	if err != nil {
		return nil, nil, errors.Join(fmt.Errorf("OUTBOX_DATABASE_URL: %w", err), os.Remove(folder))
	}
	closeDatabase = func() {
		pool.Close()
		_ = os.RemoveAll(folder) // It is only a temporary folder.
	}
	dialector := map[string]gorm.Dialector{
		"postgres": postgres.New(postgres.Config{Conn: pool.DB}),
		"mysql":    mysql.New(mysql.Config{Conn: pool.DB}),
		"sqlite":   &sqlite.Dialector{Conn: pool.DB},
	}[database.KindOf(url).Name()]
	db, err := gorm.Open(dialector, &gorm.Config{NamingStrategy: schema.NamingStrategy{TablePrefix: "example_"}})
	if err != nil {
		closeDatabase()
	}
	return db, closeDatabase, err
}

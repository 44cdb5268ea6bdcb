// Package gormdb chooses GORM's dialect for a database that package database has opened.
// It is a package of its own so that the outbox command does not link GORM.
package gormdb

import (
	"database/sql"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"
	"gorm.io/gorm/logger"
)

// Open returns a GORM handle that uses the pool and logs nothing. It fails unless the database answers.
func Open(pool *sql.DB) (*gorm.DB, error) {
	return gorm.Open(postgres.New(postgres.Config{Conn: pool}), &gorm.Config{Logger: logger.Discard})
}

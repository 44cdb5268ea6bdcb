// Package sqlstores has the tests of MySQL, MariaDB and SQLite beyond the driver suite and the GORM plugin's tests. They are
// here so that those who use PostgreSQL do not get these databases' clients in their go.sum.
package sqlstores

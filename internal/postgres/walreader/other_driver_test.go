package walreader_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/walreader"
)

// otherDriver is not PostgreSQL. Any call to its database panics.
type otherDriver struct{ driver.Driver }

func (otherDriver) Dialect() driver.Dialect { return driver.Dialect{Name: "other"} }

func TestAnotherDatabaseIsRefusedByName(t *testing.T) {
	_, err := walreader.New(otherDriver{}, "", 1<<30)
	require.ErrorIs(t, err, errors.ErrUnsupported)
	require.ErrorContains(t, err, "reading the WAL needs PostgreSQL, and this store is on other")
}

package drivertest

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/driver"
)

// checkMigration is the one check that starts without tables.
func checkMigration(t *testing.T, database driver.Driver) {
	ctx := t.Context()
	problems := func() (summaries []string) {
		for _, found := range database.Diagnose(ctx, time.Hour) {
			if found.Level == finding.Problem {
				summaries = append(summaries, found.Summary)
			}
		}
		return summaries
	}
	require.ErrorIs(t, database.CheckSchema(ctx), outbox.ErrSchemaMissing)
	_, err := database.Join(ctx, driver.Member{Name: "early", Lease: time.Hour})
	require.ErrorIs(t, err, outbox.ErrSchemaMissing)
	require.NotEmpty(t, problems())

	var replicas errgroup.Group
	for range 4 {
		replicas.Go(func() error { return database.Migrate(ctx) })
	}
	require.NoError(t, replicas.Wait())
	require.NoError(t, database.Migrate(ctx))
	require.NoError(t, database.CheckSchema(ctx))
	require.Empty(t, problems())
}

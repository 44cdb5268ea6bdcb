package drivertest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/testing/databases"
)

// Each broken driver is PostgreSQL's with one mistake that a new driver could well make.
func TestTheSuiteCatchesBrokenDrivers(t *testing.T) {
	for name, c := range map[string]struct {
		broken func(Database) driver.Driver
		// check is the name of one that must fail, and says a part of its message.
		check, says string
	}{
		"enqueues outside the transaction": {
			func(d Database) driver.Driver { return enqueuesOnPool{d.Driver, d} },
			"events commit and roll back with their transaction", "Should be empty",
		},
		"takes no key locks": {
			func(d Database) driver.Driver { return d.Driver },
			"with key locks, a key is in the order of its commits", `[]string{"1", "3", "2"}`,
		},
		"takes the last row seen for the floor": {
			withSessions(func(s driver.Session) driver.Session { return floorAtLastRow{s} }),
			"the floor loses no late commit", `expected: []string{"prompt", "late"}`,
		},
		"scans newest first": {
			withSessions(func(s driver.Session) driver.Session { return newestFirst{s} }),
			"a scan selects and stops as it is told", `[]string{"4", "3", "2", "1"}`,
		},
		"hides a lost lease from its reads": {
			withSessions(func(s driver.Session) driver.Session { return unfenced{s} }),
			"an expired session can neither read nor write", "Scan",
		},
		"releases a hold that has changed": {
			withSessions(func(s driver.Session) driver.Session { return releasesAny{s} }),
			"a hold that has changed is not released", "should have 1 item(s), but has 0",
		},
		"ignores letter case in keys": {
			func(d Database) driver.Driver { return foldsCase{d.Driver} },
			"a hold hides exactly its key until it is released", "upper case",
		},
		"acknowledges by sequence alone": {
			func(d Database) driver.Driver { return ignoresIDs{d.Driver} },
			"an acknowledgement needs both sequence and id", "impostor:published",
		},
		"does not abort": {
			func(d Database) driver.Driver { return neverAborts{d.Driver} },
			"an aborted transaction cannot commit", "An error is expected",
		},
		"deletes what it failed to export": {
			func(d Database) driver.Driver { return deletesAnyway{d.Driver} },
			"nothing is deleted before it is exported", "e:published",
		},
		"claims past a parked message": {
			func(d Database) driver.Driver { return overtakingInboxes{d.Driver} },
			"a parked message holds its key until it is handled", "Should be false",
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			database := open(t, databases.PostgreSQL)
			database.Driver = c.broken(database)
			database.WithLockKeys = database.Driver
			all := slices.Concat(checks, overlapChecks)
			run := all[slices.IndexFunc(all, func(each check) bool { return each.name == c.check })].run
			recorder, ended := &failureRecorder{TB: t}, make(chan struct{})
			f := newFixture(t, database)
			f.tb, f.Assertions = recorder, require.New(recorder)
			go func() {
				defer close(ended)
				run(f)
			}()
			<-ended
			require.Contains(t, recorder.failures, c.says)
		})
	}
}

// failureRecorder keeps a check's failures from the real test.
type failureRecorder struct {
	testing.TB
	failures string
}

func (r *failureRecorder) Errorf(format string, args ...any) {
	r.failures += fmt.Sprintf(format, args...)
}

func (*failureRecorder) FailNow() { runtime.Goexit() }

type enqueuesOnPool struct {
	driver.Driver
	database Database
}

func (d enqueuesOnPool) Enqueue(ctx context.Context, _ driver.Tx, events []outbox.Event) error {
	return d.Driver.Enqueue(ctx, d.database.DB, events)
}

type foldsCase struct{ driver.Driver }

func (d foldsCase) Enqueue(ctx context.Context, tx driver.Tx, events []outbox.Event) error {
	for i := range events {
		events[i].AggregateID = strings.ToLower(events[i].AggregateID)
	}
	return d.Driver.Enqueue(ctx, tx, events)
}

type ignoresIDs struct{ driver.Driver }

func (d ignoresIDs) Acknowledge(ctx context.Context, events []driver.Ref, keepHistory bool) error {
	pending, err := d.Events(ctx, driver.Lookup{Status: driver.Pending, Limit: 100})
	for _, stored := range pending {
		for i := range events {
			if events[i].Sequence == stored.Sequence {
				events[i].ID = stored.ID
			}
		}
	}
	return errors.Join(err, d.Driver.Acknowledge(ctx, events, keepHistory))
}

type neverAborts struct{ driver.Driver }

func (neverAborts) Abort(context.Context, driver.QueryTx) {}

type deletesAnyway struct{ driver.Driver }

func (d deletesAnyway) DeleteHistory(ctx context.Context, before time.Time, export driver.Exporter) (int64, error) {
	_, exportErr := d.Driver.DeleteHistory(ctx, before, export)
	deleted, err := d.Driver.DeleteHistory(ctx, before, nil)
	return deleted, errors.Join(exportErr, err)
}

type overtakingInboxes struct{ driver.Driver }

func (d overtakingInboxes) Inbox(consumer string) driver.Inbox {
	return overtakingInbox{d.Driver.Inbox(consumer)}
}

type overtakingInbox struct{ driver.Inbox }

func (in overtakingInbox) Claim(ctx context.Context, tx driver.Tx, ref driver.MessageRef) (bool, error) {
	ref.Key = uuid.New()
	return in.Inbox.Claim(ctx, tx, ref)
}

func withSessions(wrap func(driver.Session) driver.Session) func(Database) driver.Driver {
	return func(d Database) driver.Driver { return wrapsSessions{d.Driver, wrap} }
}

type wrapsSessions struct {
	driver.Driver
	wrap func(driver.Session) driver.Session
}

func (d wrapsSessions) Join(ctx context.Context, member driver.Member) (driver.Session, error) {
	session, err := d.Driver.Join(ctx, member)
	return d.wrap(session), err
}

type floorAtLastRow struct{ driver.Session }

func (s floorAtLastRow) Scan(ctx context.Context, scan driver.Scan) (driver.Page, error) {
	page, err := s.Session.Scan(ctx, scan)
	for _, record := range page.Records {
		page.Floor = record.Sequence
	}
	return page, err
}

type newestFirst struct{ driver.Session }

func (s newestFirst) Scan(ctx context.Context, scan driver.Scan) (driver.Page, error) {
	page, err := s.Session.Scan(ctx, scan)
	slices.Reverse(page.Records)
	return page, err
}

type unfenced struct{ driver.Session }

func (s unfenced) Scan(ctx context.Context, scan driver.Scan) (driver.Page, error) {
	page, err := s.Session.Scan(ctx, scan)
	if errors.Is(err, driver.ErrLeaseLost) {
		err = nil
	}
	return page, err
}

type releasesAny struct{ driver.Session }

func (s releasesAny) Release(ctx context.Context, _ []driver.HeldKey) error {
	current, err := s.DueKeys(ctx, everyShard, nil, 100)
	return errors.Join(err, s.Session.Release(ctx, current))
}

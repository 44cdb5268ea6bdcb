package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/support/parallel"
	"github.com/outbox/outbox/store"
)

// tenantStatus is one tenant's status, or why it could not be read.
type tenantStatus struct {
	Schema string `json:"schema"`
	Error  string `json:"error,omitempty"`
	*store.Status
}

// tenantsStatus is the JSON form of `outbox status --schemas`.
type tenantsStatus struct {
	Tenants []tenantStatus `json:"tenants"`
}

func showTenantsStatus(ctx context.Context, command *cli.Command, events *store.Store) error {
	var unread int64
	err := showOrWatch(ctx, command, printTenantsStatus, func() (tenantsStatus, error) {
		stores, err := tenantStores(ctx, command, events)
		statuses := parallel.Map(stores, func(tenant *store.Store) tenantStatus {
			ctx, cancel := context.WithTimeout(ctx, connectTimeout) // A tenant's tables may be locked.
			defer cancel()
			status, err := tenant.Status(ctx)
			if err != nil {
				return tenantStatus{Schema: tenant.Config().Schema, Error: errorText(err)}
			}
			return tenantStatus{Schema: tenant.Config().Schema, Status: &status}
		})
		unread = int64(len(slices.DeleteFunc(slices.Clone(statuses), func(t tenantStatus) bool { return t.Error == "" })))
		return tenantsStatus{statuses}, err
	})
	if err == nil && unread > 0 && !command.Bool("watch") {
		return fmt.Errorf("%s could not be read", count(unread, "tenant"))
	}
	return err
}

func printTenantsStatus(out io.Writer, all tenantsStatus) error {
	var notes []string
	hasUnserved := false
	const heading = "TENANT,PENDING,OLDEST,PER SECOND,DEAD,SCHEDULED,OVERDUE,PARKED,RELAYS"
	err := table(out, heading, all.Tenants, func(t tenantStatus) []any {
		if t.Status == nil {
			notes = append(notes, t.Schema+": "+t.Error)
			return append([]any{t.Schema}, slices.Repeat([]any{"?"}, strings.Count(heading, ","))...)
		}
		for _, trouble := range troubles(*t.Status) {
			notes = append(notes, t.Schema+": "+trouble)
		}
		hasUnserved = hasUnserved || len(t.Relays) == 0 && !t.Debezium
		return tenantCells(t)
	})
	if hasUnserved {
		notes = append(notes, "Nothing is being published for a tenant with 0 relays. "+
			"Start `outbox relay --schemas`, or read its log: it may lack grants.")
	}
	printNotes(out, notes)
	return err
}

// tenantCells adds up a tenant's topics and consumers.
func tenantCells(t tenantStatus) []any {
	var sum store.TopicStatus
	for _, topic := range t.Topics {
		sum.Pending, sum.Dead, sum.PerSecond = sum.Pending+topic.Pending, sum.Dead+topic.Dead, sum.PerSecond+topic.PerSecond
		sum.Estimated, sum.OldestAgeSeconds = sum.Estimated || topic.Estimated, max(sum.OldestAgeSeconds, topic.OldestAgeSeconds)
	}
	var parked int64
	for _, consumer := range t.Consumers {
		parked += consumer.Dead + consumer.Waiting
	}
	return []any{
		t.Schema, countCell(sum.Pending, sum.Estimated), seconds(sum.OldestAgeSeconds), fmt.Sprintf("%.1f", sum.PerSecond),
		sum.Dead, countCell(t.Scheduled.Waiting, t.Scheduled.Estimated), t.Scheduled.Overdue, parked, len(t.Relays),
	}
}

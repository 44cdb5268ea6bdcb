package sqlstore

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/driver"
)

// PublishedIDs lists an event once for each time that it was published.
func (d *Driver) PublishedIDs(ctx context.Context, selection driver.Selection, limit int) ([]uuid.UUID, error) {
	where := d.matching(rowSet{historyTable, "NOT discarded"}, selection)
	ids, err := read(ctx, d, func(c Conn) ([]uuid.UUID, error) {
		return Column[uuid.UUID](ctx, c, fmt.Sprintf("SELECT id FROM outbox_history WHERE %s LIMIT %d", where, limit+1))
	})
	if len(ids) > limit {
		return nil, driver.ErrTooMany
	}
	return ids, err
}

// IDsToReplay matches the copies from earlier replays too, since a copy may be an event's only
// publication, as when the original was discarded.
func (d *Driver) IDsToReplay(ctx context.Context, selection driver.Selection, discarded bool, limit int) ([]uuid.UUID, error) {
	type past struct {
		id        uuid.UUID
		sequence  int64
		copyWaits bool
	}
	where := d.matching(rowSet{historyTable, fmt.Sprintf("discarded = %t AND NOT %s", discarded, isErased)}, selection)
	found, err := read(ctx, d, func(c Conn) ([]past, error) {
		return Rows(ctx, c, fmt.Sprintf(`
			SELECT id, COALESCE(replay_of, sequence), (SELECT 1 FROM outbox_events e WHERE e.id = h.id) IS NOT NULL
			FROM outbox_history h WHERE %s LIMIT %d`, where, limit+1),
			func(p *past) []any { return []any{&p.id, &p.sequence, &p.copyWaits} })
	})
	switch {
	case err != nil:
		return nil, err
	case len(found) > limit:
		return nil, driver.ErrTooMany
	case slices.ContainsFunc(found, func(p past) bool { return p.copyWaits }):
		return nil, driver.ErrReplayUnderWay
	}
	slices.SortFunc(found, func(a, b past) int { return cmp.Compare(a.sequence, b.sequence) })
	ids, isListed := make([]uuid.UUID, 0, len(found)), map[uuid.UUID]bool{}
	for _, event := range found {
		if !isListed[event.id] {
			ids, isListed[event.id] = append(ids, event.id), true
		}
	}
	return ids, nil
}

// Requeue copies events from history back into the events table. Ids are unique there, so it fails
// if an earlier copy of one of the events is still unpublished.
func (d *Driver) Requeue(ctx context.Context, ids []uuid.UUID) (int, error) {
	var queued int64
	err := d.Transact(ctx, func(c Conn) error {
		rowOf := map[uuid.UUID]int64{}
		query := "SELECT id, number FROM outbox_history WHERE id IN (" + idList(ids) + ") AND NOT " + isErased
		err := c.Each(ctx, query, func(rows *sql.Rows) error {
			var id uuid.UUID
			var number int64
			err := rows.Scan(&id, &number)
			rowOf[id] = number
			return err
		})
		if err != nil {
			return err
		}
		inOrder := make([]int64, len(ids))
		for i, id := range ids {
			inOrder[i] = rowOf[id] // No row has the number 0.
		}
		const carried = "created_at, " + identityColumns + ", " + carriedContent
		queued, err = c.Change(ctx, fmt.Sprintf(`
			INSERT INTO outbox_events (topic, checked, replay_of, replayed_at, %s)
			SELECT destination, 1, COALESCE(replay_of, sequence), %s, %[1]s FROM %[3]s WHERE NOT %s ORDER BY listed.place`,
			carried, d.now(), d.engine.InOrder(historyTable.name, historyTable.key, inOrder), isErased))
		return err
	})
	if err != nil && d.engine.Classify(err) == DuplicateKey {
		return 0, driver.ErrReplayUnderWay
	}
	return int(queued), err
}

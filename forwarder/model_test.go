package forwarder

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/outbox/outbox/internal/driver"
)

// modelRow is an event in the model's table.
type modelRow struct {
	driver.Record
	committed, dead bool
}

// modelStore is the plainest store that meets the session contract. Every call
// lets the rest of the world act before and after it takes effect.
type modelStore struct {
	rows       []*modelRow // By sequence.
	drawn      int64
	holds      map[driver.Key]time.Time // The zero time is behind a dead letter.
	owned      driver.Shards
	fair       int
	interleave func()
	onFailure  func(*modelRow, *driver.Failure)
	// maxUnsettled is how far the floor lags before it passes open writers, and span how far a key is read at once.
	maxUnsettled, span int64
	// passed holds the uncommitted rows that a floor has passed.
	passed map[*modelRow]bool
}

const modelShards = 4

func (m *modelStore) turn() func() {
	m.interleave()
	return m.interleave
}

func (m *modelStore) settled() int64 {
	for _, row := range m.rows {
		if row.committed || m.passed[row] {
			continue
		}
		if m.drawn-row.Sequence < m.maxUnsettled {
			return row.Sequence - 1
		}
		m.passed[row] = true
	}
	return m.drawn
}

// rewind tells a page of the passed rows that have been committed since.
func (m *modelStore) rewind(page driver.Page) driver.Page {
	for _, row := range slices.Backward(m.rows) {
		if row.committed && m.passed[row] {
			delete(m.passed, row)
			page.Rewind(row.Sequence - 1)
		}
	}
	return page
}

func (*modelStore) Extend(context.Context) error { return nil }

func (m *modelStore) remove(sequence int64) {
	m.rows = slices.DeleteFunc(m.rows, func(row *modelRow) bool { return row.Sequence == sequence })
}

func (m *modelStore) Renew(context.Context) (driver.Share, error) {
	defer m.turn()()
	for shard := range modelShards {
		if m.owned.Len() < m.fair {
			m.owned |= driver.Only(shard)
		}
	}
	return driver.Share{Owned: m.owned, Fair: m.fair}, nil
}

func (m *modelStore) HandOver(_ context.Context, shards driver.Shards) error {
	defer m.turn()()
	m.owned &^= shards
	return nil
}

func (*modelStore) Leave(context.Context) error { return nil }

// collect adds up to most matching rows to a page.
func (m *modelStore) collect(page *driver.Page, limits driver.Limits, most int, matches func(*modelRow) bool) {
	bytes := 0
	for _, record := range page.Records {
		bytes += record.Size
	}
	for _, row := range m.rows {
		if !page.More && most > 0 && row.committed && !row.dead && !slices.Contains(limits.Skip, row.Sequence) && matches(row) {
			page.Records, bytes, most = append(page.Records, row.Record), bytes+row.Size, most-1
			page.More = len(page.Records) >= limits.Events || bytes >= limits.Bytes
		}
	}
}

func (m *modelStore) Scan(_ context.Context, scan driver.Scan) (driver.Page, error) {
	page := driver.Page{Floor: m.settled()}
	defer m.turn()()
	m.collect(&page, scan.Limits, scan.Events, func(row *modelRow) bool {
		_, held := m.holds[row.Key]
		return !held && row.Sequence > scan.Floor && scan.Shards.Has(row.Shard) && slices.Contains(scan.Topics, row.Topic) != scan.Except
	})
	if page.More {
		page.Floor = min(page.Floor, page.Records[len(page.Records)-1].Sequence)
	}
	return m.rewind(page), nil
}

func (m *modelStore) ScanKeys(_ context.Context, scan driver.KeyScan) (driver.Page, error) {
	page := driver.Page{Floor: m.settled()}
	defer m.turn()()
	for i, key := range scan.Keys {
		through := scan.Floors[i] + m.span
		if through >= page.Floor {
			through = driver.EndOfTable
		}
		page.Through = append(page.Through, through)
		m.collect(&page, scan.Limits, scan.PerKey, func(row *modelRow) bool {
			return row.Key == key.Key && row.Sequence > scan.Floors[i] && row.Sequence <= through
		})
	}
	m.span = min(2*m.span, 1<<20) // As in the real store, after a read that was quick.
	return m.rewind(page), nil
}

func (m *modelStore) Hold(_ context.Context, holds []driver.Hold) (dead []driver.Ref, _ error) {
	defer m.turn()()
	for _, hold := range holds {
		m.holds[hold.Key] = time.Now()
		for _, row := range m.rows {
			if failure := hold.Failure; failure != nil && row.Ref == failure.Event {
				m.onFailure(row, failure)
				if failure.SpendsAttempt {
					row.Attempts++
				}
				m.holds[hold.Key] = time.Now().Add(failure.RetryIn)
				if row.dead = failure.Dead; row.dead {
					m.holds[hold.Key] = time.Time{}
					if failure.LetPass {
						m.holds[hold.Key] = time.Now()
					}
				}
			}
		}
	}
	return dead, nil
}

func (*modelStore) Report(context.Context, driver.Report) error { return nil }

func (m *modelStore) DueKeys(_ context.Context, shards driver.Shards, exceptTopics []string, _ int) (due []driver.HeldKey, _ error) {
	defer m.turn()()
	for _, key := range slices.SortedFunc(maps.Keys(m.holds), compareKeys) {
		if at := m.holds[key]; !at.IsZero() && !at.After(time.Now()) && shards.Has(modelShard(key)) && !slices.Contains(exceptTopics, key.Topic) {
			due = append(due, driver.HeldKey{Key: key, Shard: modelShard(key), DueAt: at})
		}
	}
	return due, nil
}

func (m *modelStore) Release(_ context.Context, keys []driver.HeldKey) error {
	defer m.turn()()
	for _, key := range keys {
		if m.holds[key.Key].Equal(key.DueAt) {
			delete(m.holds, key.Key)
		}
	}
	return nil
}

func modelShard(key driver.Key) int { return int(key.AggregateID[0]) % modelShards }

func compareKeys(a, b driver.Key) int {
	return strings.Compare(a.Topic+a.AggregateID, b.Topic+b.AggregateID)
}

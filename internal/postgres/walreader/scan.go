package walreader

import (
	"context"
	"math"
	"slices"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
)

// Scan returns a page of pending events, from the cache of events decoded from the write-ahead log if it can, and
// otherwise from the table. Either way the page is one that the table could have given, so the caller need not know
// which.
func (s *session) Scan(ctx context.Context, scan driver.Scan) (page driver.Page, err error) {
	answered := false
	if s.streaming {
		page, answered, err = s.scanLog(ctx, scan)
	}
	if err == nil && !answered {
		page, err = s.WALSession.Scan(ctx, scan)
		page.WillNotify = false // The log can announce a commit a moment before the table shows it.
	}
	if scan.Except { // This is the relay's main scan, of all topics but a few.
		s.caughtUp = err == nil && !page.More
	}
	return page, err
}

// scanKind tells apart the scans that a forwarder, the relay's publishing loop, takes turns with. They differ in their
// shards, which are groups of keys, and in whether they read some topics apart from the rest.
type scanKind struct {
	shards     driver.Shards
	firstTopic string
}

// scanLog answers a scan from the cache. It returns false if the table must answer instead.
func (s *session) scanLog(ctx context.Context, scan driver.Scan) (page driver.Page, answered bool, _ error) {
	offered, covered := s.stream.cache.offerFor(scan)
	if !covered {
		return page, false, nil
	}
	// Confirm searches the table for events that the log has missed. It normally stops at the floor, the sequence up to
	// which no new event can appear, and a writer's open transaction keeps the floor from rising. So once after each
	// renewal of the session, each kind of scan also searches above the floor.
	kind := scanKind{shards: scan.Shards}
	if !scan.Except {
		kind.firstTopic = slices.Min(scan.Topics)
	}
	decoded := postgres.Decoded{Through: math.MaxInt64, SearchUnsettled: !s.searched[kind]}
	for _, record := range offered.records {
		decoded.Sequences = append(decoded.Sequences, record.Sequence)
		if offered.isCut {
			decoded.Through = record.Sequence
		}
	}
	confirmation, err := s.Confirm(ctx, scan, decoded)
	s.searched[kind] = err == nil && !confirmation.Incomplete && !offered.isCut
	// The table leaves out an offered event that is gone, not yet visible, or held (its key is set aside, as after a
	// failure). If a limit cut the offer short, the next offer would start with such events again, and never reach
	// those behind them. So the table must answer then, since its scan steps over them.
	if err != nil || confirmation.Incomplete || offered.isCut && len(confirmation.Records) < len(offered.records) {
		return page, false, err
	}
	confirmed := make(map[driver.Ref]*driver.Record, len(confirmation.Records))
	for i := range confirmation.Records {
		confirmed[confirmation.Records[i].Ref] = &confirmation.Records[i]
	}
	page = driver.Page{Floor: confirmation.Floor, More: offered.isCut, Now: confirmation.Now, FromLog: true}
	page.Records = offered.records[:0]
	for _, record := range offered.records {
		if row := confirmed[record.Ref]; row != nil {
			record.Shard, record.Attempts = row.Shard, row.Attempts
			page.Records = append(page.Records, record)
		}
	}
	// The counts differ if the table has another event under a cached sequence, as after a crash. The table must then answer.
	return page, len(page.Records) == len(confirmed), nil
}

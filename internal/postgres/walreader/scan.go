package walreader

import (
	"context"
	"math"
	"slices"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
)

// Scan answers from the log if it can, and otherwise from the table. Either way the page is
// one that the table could have given, so the forwarder need not know which.
func (s *session) Scan(ctx context.Context, scan driver.Scan) (page driver.Page, err error) {
	answered := false
	if s.streaming {
		page, answered, err = s.scanLog(ctx, scan)
	}
	if err == nil && !answered {
		page, err = s.WALSession.Scan(ctx, scan)
	}
	if scan.Except { // This is the relay's main scan, of all topics but a few.
		s.caughtUp = err == nil && !page.More
	}
	return page, err
}

// scanKind tells apart the scans that a forwarder takes turns with: for different shards, and for
// the topics that it reads on their own.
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
	// The search for events that the log has missed normally ends at the floor, which an open writer holds
	// back. So once after each renewal, each kind of scan searches beyond it.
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
	// If an offer that a limit cut short has events that are held, gone or not yet visible, the next offer
	// would start with them again and never reach the events behind. The table steps over them.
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
	// The counts differ if the table has another event under a cached sequence, as after a crash.
	return page, len(page.Records) == len(confirmed), nil
}

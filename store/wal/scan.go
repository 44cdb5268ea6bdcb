package wal

import (
	"context"
	"math"
	"slices"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/replication"
)

// Scan answers from the log if it can, and otherwise from the table. Either way the page is
// one that the table could have given, so the forwarder need not know which.
func (s *session) Scan(ctx context.Context, scan driver.Scan) (page driver.Page, err error) {
	answered := false
	if s.streaming {
		page, answered, err = s.scanLog(ctx, scan)
	}
	if err == nil && !answered {
		page, err = s.Session.Scan(ctx, scan)
	}
	if scan.Except {
		s.caughtUp = err == nil && !page.More
	}
	return page, err
}

// scanKind tells apart the scans that a forwarder takes turns with.
type scanKind struct {
	shards     driver.Shards
	firstTopic string
}

func (s *session) scanLog(ctx context.Context, scan driver.Scan) (page driver.Page, answered bool, _ error) {
	offered, covered := s.stream.cache.offerFor(scan)
	if !covered {
		return page, false, nil
	}
	// An open writer keeps numbers from settling, and must not hide what the log has missed.
	kind := scanKind{shards: scan.Shards}
	if !scan.Except {
		kind.firstTopic = slices.Min(scan.Topics)
	}
	claim := replication.Claim{Through: math.MaxInt64, SearchUnsettled: !s.searched[kind]}
	for _, record := range offered.records {
		if claim.Sequences = append(claim.Sequences, record.Sequence); offered.isCut {
			claim.Through = record.Sequence
		}
	}
	confirmation, err := s.Confirm(ctx, scan, claim)
	s.searched[kind] = err == nil && !confirmation.Incomplete && !offered.isCut
	// Events that are held, gone or not yet visible must not hide the ones behind them.
	if err != nil || confirmation.Incomplete || offered.isCut && len(confirmation.Records) < len(offered.records) {
		return page, false, err
	}
	confirmed := make(map[driver.Ref]*driver.Record, len(confirmation.Records))
	for i := range confirmation.Records {
		confirmed[confirmation.Records[i].Ref] = &confirmation.Records[i]
	}
	page = driver.Page{Floor: confirmation.Floor, More: offered.isCut, Now: confirmation.Now, FromLog: true, Records: offered.records[:0]}
	for _, record := range offered.records {
		if row := confirmed[record.Ref]; row != nil {
			record.Shard, record.Attempts = row.Shard, row.Attempts
			page.Records = append(page.Records, record)
		}
	}
	return page, len(page.Records) == len(confirmed), nil
}

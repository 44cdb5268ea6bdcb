package wal

import (
	"context"
	"math"

	"github.com/outbox/outbox/internal/source"
)

// Scan answers from the log if it can, and otherwise from the table. Either way the page is
// one that the table could have given, so the forwarder need not know which.
func (s *session) Scan(ctx context.Context, scan source.Scan) (page source.Page, err error) {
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

func (s *session) scanLog(ctx context.Context, scan source.Scan) (page source.Page, answered bool, _ error) {
	offered, covered := s.stream.cache.offerFor(scan)
	if !covered {
		return page, false, nil
	}
	sequences, through := make([]int64, len(offered.records)), int64(math.MaxInt64)
	for i, record := range offered.records {
		sequences[i] = record.Sequence
	}
	if offered.isCut {
		through = sequences[len(sequences)-1]
	}
	confirmation, err := s.Confirm(ctx, scan, sequences, through)
	// Events that are held, gone or not yet visible must not hide the ones behind them.
	if err != nil || confirmation.Incomplete || offered.isCut && len(confirmation.Records) < len(sequences) {
		return page, false, err
	}
	confirmed := make(map[source.Ref]*source.Record, len(confirmation.Records))
	for i := range confirmation.Records {
		confirmed[confirmation.Records[i].Ref] = &confirmation.Records[i]
	}
	page = source.Page{Floor: confirmation.Floor, More: offered.isCut, Now: confirmation.Now, FromLog: true, Records: offered.records[:0]}
	for _, record := range offered.records {
		if row := confirmed[record.Ref]; row != nil {
			record.Shard, record.Attempts = row.Shard, row.Attempts
			page.Records = append(page.Records, record)
		}
	}
	return page, len(page.Records) == len(confirmed), nil
}

package walreader

import (
	"cmp"
	"math"
	"slices"
	"sync"

	"github.com/outbox/outbox/internal/driver"
)

// cache holds the events that were decoded from the write-ahead log until they are published. It is safe for concurrent
// use.
//
// The cache only saves time, and is not trusted: before its events are sent, a query of the events table confirms that
// each is still pending and that none is missing.
type cache struct {
	maxBytes int

	mu sync.Mutex
	// base is the sequence number at or below which the cache may lack events, as when they have been evicted.
	base int64
	// records are in order of sequence.
	records []*driver.Record
	bytes   int
}

func newCache(maxBytes int) *cache { return &cache{maxBytes: maxBytes} }

// cost estimates a record's memory. For a small event most of that is the struct itself.
func cost(r driver.Record) int {
	const overhead = 320
	return overhead + r.Size + len(r.Topic) + len(r.AggregateType) + len(r.Type) + len(r.ContentType) +
		len(r.TraceParent) + len(r.TraceState)
}

// after returns the position of the first record with a higher sequence.
func (c *cache) after(sequence int64) int {
	at, _ := slices.BinarySearchFunc(c.records, sequence+1, func(r *driver.Record, wanted int64) int {
		return cmp.Compare(r.Sequence, wanted)
	})
	return at
}

// add takes a committed transaction's records, and raises the cache's base to at least the given one.
// It then evicts the oldest records: those at or below the base, and more while the cache is too large.
func (c *cache) add(records []driver.Record, base int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, record := range records {
		c.records = slices.Insert(c.records, c.after(record.Sequence), &record)
		c.bytes += cost(record)
	}
	c.base = max(c.base, base)
	for len(c.records) > 0 && (c.records[0].Sequence <= c.base || c.bytes > c.maxBytes) {
		c.base = max(c.base, c.records[0].Sequence)
		c.bytes -= cost(*c.records[0])
		c.records[0] = nil // The slice's backing array would otherwise keep the record's payload in memory.
		c.records = c.records[1:]
	}
}

func (c *cache) remove(events []driver.Ref) {
	gone, lowest := make(map[driver.Ref]bool, len(events)), int64(math.MaxInt64)
	for _, event := range events {
		gone[event], lowest = true, min(lowest, event.Sequence)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	from := c.after(lowest - 1)
	kept := slices.DeleteFunc(c.records[from:], func(r *driver.Record) bool {
		if gone[r.Ref] {
			c.bytes -= cost(*r)
		}
		return gone[r.Ref]
	})
	c.records = c.records[:from+len(kept)]
}

// offer is the cache's answer to a scan, which is a relay's request for pending events. The table has yet to confirm it.
type offer struct {
	records []driver.Record
	// isCut is set if the offer reached the scan's limit on events or bytes, so that more events may follow.
	isCut bool
}

// offerFor returns the cached events that a scan selects. It ignores the scan's shards (its share of the keys), which
// the table checks later. It returns false if scan.Floor, the sequence that the scan starts after, is below the cache's
// base, since the cache may lack events there.
func (c *cache) offerFor(scan driver.Scan) (o offer, covered bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if scan.Floor < c.base {
		return o, false
	}
	bytes, skipped := 0, slices.Sorted(slices.Values(scan.Skip))
	for _, r := range c.records[c.after(scan.Floor):] {
		_, isSkipped := slices.BinarySearch(skipped, r.Sequence)
		if isSkipped || slices.Contains(scan.Topics, r.Topic) == scan.Except {
			continue
		}
		o.records = append(o.records, *r)
		bytes += r.Size
		if len(o.records) >= scan.Events || bytes >= scan.Bytes {
			o.isCut = true
			break
		}
	}
	return o, true
}

package driver

import (
	"math"
	"slices"
	"time"
)

// This file has what a relay asks of a read of pending events, and the page that it gets back. Events are
// read in the order of their sequence, a number that a writer draws from the database before it commits.
//
// A relay cannot start each scan after the last event that it saw. Say that writer A draws sequence 7, and
// writer B draws 8 and commits first. A scan sees 8, and starting after 8 would lose 7. So each page carries
// a floor: a sequence at or below which nothing new can appear. Here it stays below 7 until A has ended. The
// next scan starts at the floor, and lists 8 in Skip for as long as the relay has it in memory.
//
// If A stays open for very long, a driver may let the floor pass 7 all the same. When A ends, the
// next page then sets RewindTo, and the relay lowers its floors to read 7.

// Limits bound one read.
type Limits struct {
	Events int
	// Bytes may be exceeded by the last event, so that an event of any size can be read.
	Bytes int
	// Skip lists the sequences that the caller already has.
	Skip []int64
}

// Scan selects the events of some shards, the groups of keys that relays share out.
type Scan struct {
	Limits
	Shards Shards
	// Floor is the sequence to start after.
	Floor int64
	// Topics are the ones to select or, with Except, the ones to leave out.
	Topics []string
	Except bool
}

// KeyScan selects the events of some keys.
type KeyScan struct {
	Limits
	Keys []HeldKey
	// Floors holds the sequence to start after, for each of Keys.
	Floors []int64
	// PerKey is the most events to read of any one key.
	PerKey int
}

// EndOfTable is higher than any sequence.
const EndOfTable = math.MaxInt64

// Page is the result of a read.
type Page struct {
	Records []Record
	// Floor is a sequence at or below which nothing new can appear, until a later page sets RewindTo.
	// After a Scan, every selected event up to it has also been read or skipped.
	Floor int64
	// Through holds, for each key of a KeyScan, the last sequence that the read looked at. It is at most Floor, so
	// that the key's next read can safely start there, or it is [EndOfTable] if the read had no upper bound.
	Through []int64
	// RewindTo is set when a long transaction has ended, whose sequences the floor had been allowed to
	// pass. After taking in the page, the caller must lower all its floors to that sequence.
	RewindTo *int64
	// More is true if a limit may have cut the read short.
	More bool
	// WillNotify means that no writer was committing as this Scan began, so that later events can be expected to bring
	// a notification. It is a hint that only spares the relay some scans, and a driver may leave it false.
	WillNotify bool
	// Now is the database's time at the read.
	Now time.Time
	// FromLog is set if the records were decoded from the database's write-ahead log.
	FromLog bool
}

// Rewind sets RewindTo, and drops all that the page says of later sequences: the read may have
// seen a late event of the long transaction without an earlier one. The rest is kept, so that a
// relay makes progress even if such a transaction ends during every read.
func (p *Page) Rewind(to int64) {
	p.RewindTo, p.Floor = &to, min(p.Floor, to)
	p.Records = slices.DeleteFunc(p.Records, func(record Record) bool { return record.Sequence > to })
	for i := range p.Through {
		p.Through[i] = min(p.Through[i], to)
	}
	// The dropped records must be read again. The page of a Scan, which has no Through, says so with More. For a KeyScan
	// the lowered Through says so, and More would wrongly mean that the last of its keys were not read at all.
	p.More = p.More || p.Through == nil
}

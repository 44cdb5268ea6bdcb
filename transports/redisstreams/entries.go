package redisstreams

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

const (
	// readCount is the most entries in a read whose entries are handled one at a time. They are acknowledged before the
	// next read, so it also bounds the duplicates after a crash.
	readCount = 32
	// readAheadCount is the most entries in a read for a dispatcher that reads ahead.
	readAheadCount = 256
	// readBytes is the size of reply that a readSize aims to stay below.
	readBytes = 4 << 20
)

// readSize decides how many entries to ask for. Redis limits a reply only by a count, so the count follows the size of
// the entries in the last reply. It starts at one, and at most doubles with each read.
type readSize struct {
	count, maxCount int64
}

func newReadSize(maxCount int64) readSize { return readSize{count: 1, maxCount: maxCount} }

// adjust sets the count for the read that follows these entries.
func (s *readSize) adjust(entries []redis.XMessage) {
	largest := 1
	for _, entry := range entries {
		largest = max(largest, sizeOf(entry))
	}
	s.count = max(1, min(2*s.count, s.maxCount, int64(readBytes/largest)))
}

func sizeOf(entry redis.XMessage) (bytes int) {
	for name, value := range entry.Values {
		text, _ := value.(string) // go-redis returns every field as a string.
		bytes += len(name) + len(text)
	}
	return bytes
}

// beforeFirstID is lower than the id of any entry.
const beforeFirstID = "0-0"

// entryID is an entry's place in its stream, which Redis writes as "milliseconds-sequence".
type entryID struct {
	milliseconds, sequence uint64
}

// parseID parses an id that Redis has sent, which is always well formed.
func parseID(text string) (id entryID) {
	milliseconds, sequence, _ := strings.Cut(text, "-")
	id.milliseconds, _ = strconv.ParseUint(milliseconds, 10, 64)
	id.sequence, _ = strconv.ParseUint(sequence, 10, 64)
	return id
}

func (id entryID) compare(other entryID) int {
	return cmp.Or(cmp.Compare(id.milliseconds, other.milliseconds), cmp.Compare(id.sequence, other.sequence))
}

// entriesOf unpacks the result of reading one stream. A read that found nothing gives no entries and no error.
func entriesOf(streams []redis.XStream, err error) ([]redis.XMessage, error) {
	if len(streams) > 0 {
		return streams[0].Messages, err
	}
	if errors.Is(err, redis.Nil) {
		err = nil
	}
	return nil, err
}

package rig

import (
	"fmt"
	"math/rand/v2"

	"github.com/outbox/outbox"
)

// MinPayloadBytes is the smallest size that [Sized] takes.
const MinPayloadBytes = len(`{"data":""}`)

// Sized fills events with JSON of one size, which compresses about as badly as ids and amounts do.
func Sized(random *rand.Rand, size int) func(*outbox.Event) {
	return func(e *outbox.Event) {
		e.Payload = append(make([]byte, 0, size), `{"data":"`...)
		for len(e.Payload) < size-len(`"}`) {
			e.Payload = append(e.Payload, "0123456789abcdef"[random.IntN(16)])
		}
		e.Payload = append(e.Payload, `"}`...)
	}
}

// Awkward fills events with what a transport is most likely to alter.
func Awkward(random *rand.Rand) func(*outbox.Event) {
	return func(e *outbox.Event) {
		switch n := random.Uint64(); n % 16 {
		case 0:
			e.Payload = fmt.Appendf(nil, "{\"z\" :%d,\n\t\"a\":[ 1.10 ],\"a\":\"김민수\\u0000\", \"n\":12345678901234567890123}\r\n", n)
		case 1:
			e.Payload, e.ContentType = fmt.Appendf(nil, "\x00\xff\xfe\r\n\\%d", n), "application/x-protobuf"
		case 2:
			e.Payload, e.ContentType = []byte{}, "text/plain"
		case 3:
			e.SchemaVersion, e.Headers = 3, map[string]string{ownHeader + "tenant": fmt.Sprint("서울 \"a\", b: ", n), ownHeader + "Mixed-Case": "007"}
		default:
			Sized(random, 64+random.IntN(256))(e)
		}
	}
}

// Key picks one of the keys: the first with the probability skew, and otherwise any.
func (r *Rig) Key(random *rand.Rand, skew float64) int {
	if random.Float64() < skew {
		return 0
	}
	return random.IntN(r.Keys)
}

package rig

import (
	"fmt"
	"math/rand/v2"

	"github.com/outbox/outbox"
)

// MinPayloadBytes is the smallest size that [FillSized] takes.
const MinPayloadBytes = len(`{"data":""}`)

// FillSized returns a function that gives events JSON of one size, which compresses about as badly as ids and amounts do.
func FillSized(random *rand.Rand, size int) func(*outbox.Event) {
	return func(e *outbox.Event) {
		e.Payload = append(make([]byte, 0, size), `{"data":"`...)
		for len(e.Payload) < size-len(`"}`) {
			e.Payload = append(e.Payload, "0123456789abcdef"[random.IntN(16)])
		}
		e.Payload = append(e.Payload, `"}`...)
	}
}

// FillAwkward returns a function that gives one event in four what a transport is most likely to alter: JSON
// that would not survive re-encoding, bytes that are not text, an empty payload, or unusual headers.
func FillAwkward(random *rand.Rand) func(*outbox.Event) {
	return func(e *outbox.Event) {
		switch n := random.Uint64(); n % 16 {
		case 0:
			const oddJSON = "{\"z\" :%d,\n\t\"a\":[ 1.10 ],\"a\":\"김민수\\u0000\", \"n\":12345678901234567890123}\r\n"
			e.Payload = fmt.Appendf(nil, oddJSON, n)
		case 1:
			e.Payload, e.ContentType = fmt.Appendf(nil, "\x00\xff\xfe\r\n\\%d", n), "application/x-protobuf"
		case 2:
			e.Payload, e.ContentType = []byte{}, "text/plain"
		case 3:
			e.SchemaVersion = 3
			e.Headers = map[string]string{
				ownHeaderPrefix + "tenant":     fmt.Sprint("서울 \"a\", b: ", n),
				ownHeaderPrefix + "Mixed-Case": "007",
			}
		default:
			FillSized(random, 64+random.IntN(256))(e)
		}
	}
}

package sensitive_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/sensitive"
)

func ExampleCheck() {
	fmt.Println(sensitive.Check(outbox.Event{Payload: []byte(`{"payment": {"card": "4111 1111 1111 1111"}}`)}))
	// Output: outbox: invalid event: Payload has what looks like a card number at $.payment.card; remove, mask or tokenise it
}

func payload(text string) outbox.Event { return outbox.Event{Payload: []byte(text)} }

// The card numbers are the networks' published test numbers, and the rest is made up.
func TestItNamesTheFieldAndNeverTheValue(t *testing.T) {
	for want, event := range map[string]outbox.Event{
		"card number at $.a":                         payload(`{"a": "4111111111111111"}`),
		"card number at $.b[1].note":                 payload(`{"b": [1, {"note": "카드5555-5555-5555-4444로 결제."}]}`),
		"card number at $.c":                         payload(`{"c": "paid with 3782 822463 10005."}`),
		"card number at $.d":                         payload(`{"d": "\u0034111111111111111", "d": ""}`),
		"card number at $.e":                         payload(`{"e": "{\"at\": 1766690000000,\"x\":\"2223003122003222\"}"}`),
		"card number at $.cardNumber":                payload(`{"cardNumber": 4111111111111111}`),
		"card number at $.card.number":               payload(`{"card": {"number": "4222222222222"}}`),
		"card number at $.Card.Number":               payload(`{"Card": {"Number": 4111111111111111}}`),
		"card number at $.customer_id":               payload(`{"customer_id": "4111-1111-1111-1111"}`),
		"card number at $.*.x":                       payload(`{"4111111111111111": {"x": "4111111111111111"}}`),
		"card number at $, in a field's name":        payload(`{"4111 1111 1111 1111": true}`),
		"registration number at $.who":               payload(`{"who": "홍길동 900101-1234568"}`),
		"registration number at $.주민번호":              payload(`{"주민번호": "0402294123456"}`),
		"bearer token at $.auth":                     payload(`{"auth": "bearer mF_9.B5f-4.1JqM-abcdef"}`),
		"bearer token at $.session":                  payload(`{"session": "eyJhbGciOiJub25lIn0.eyJzdWIiOiIxIn0."}`),
		"Headers has what looks like a bearer":       {Headers: map[string]string{"Authorization": "Bearer abcdefgh1111ijklmnop"}},
		"AggregateID has what looks like a Kore":     {AggregateID: "900101-1234568"},
		"Payload has what looks like a card number;": {ContentType: "application/x-protobuf", Payload: []byte("\x0a\x104111111111111111\x10\x01")},
	} {
		err := sensitive.Check(event)
		require.ErrorIs(t, err, outbox.ErrInvalidEvent, want)
		require.ErrorContains(t, err, want)
		require.NotRegexp(t, `\d{3}|eyJ|mF_9|abcd`, err.Error())
	}
}

func TestItLetsLookalikesThrough(t *testing.T) {
	for _, text := range []string{
		`{"a": "4111111111111112"}`,
		`{"card": "**** **** **** 1111", "card_id": "4111111111111111"}`,
		`{"order": {"number": "4111111111111111"}, "invoiceNo": "261225-1234567"}`,
		`{"a": "ORD-4111111111111111", "b": "0.4111111111111111", "c": 4111111111111111}`,
		`{"a": "901301-1234568", "b": "030229-3234568", "phone": "010-1234-5678"}`,
		`{"note": "the bearer acknowledges receipt of bearer responsibilities"}`,
	} {
		require.NoError(t, sensitive.Check(payload(text)), text)
	}
}

func TestOrdinaryOrdersNeverTripIt(t *testing.T) {
	seed := rand.NewChaCha8([32]byte{})
	random := rand.New(seed)
	for range 1000 {
		at := time.Unix(1e9+random.Int64N(1.2e9), random.Int64N(1e9)) // 2001 to 2039.
		id := uuid.Must(uuid.NewRandomFromReader(seed))
		sixteen := 1e15 + random.Int64N(9e15)
		event := payload(fmt.Sprintf(
			`{"id":"%[1]d","orderId":"%[1]d","order_no":"%[2]s-%07[3]d","user":"%[4]s","amount":"%[1]d","total":%[1]d,"rate":"0.%[1]d",
			"a":"%[5]d","b":"%[6]d","c":"%[7]d","d":"%[8]s","e":"%[9]s","f":"%[10]d","note":"ORD-%[1]d",
			"cc_charged_at":%[5]d,"cc_order_id":"%[5]d","카드승인시각":"%[5]d","resident_since":"%[5]d","order":{"id":"%[2]s-%07[3]d"}}`,
			sixteen, at.Format("060102"), random.IntN(1e7), id, at.UnixMilli(), at.UnixMicro(), at.UnixNano(),
			at.Format("20060102150405"), at.Format(time.RFC3339Nano), random.Int64N(8e18)+1e18))
		event.AggregateID = fmt.Sprint(sixteen)
		require.NoError(t, sensitive.Check(outbox.Event{AggregateType: "order", AggregateID: at.Format("060102") + "-1234567"}))
		require.NoError(t, sensitive.Check(event), string(event.Payload))
	}
}

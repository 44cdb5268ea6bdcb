package e2e

import (
	"encoding/json"
	"fmt"
	"strconv"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testenv"
	"github.com/outbox/outbox/transports/brokers"
)

// readAll returns everything in a topic, which nothing may be writing to. It puts
// a marker behind the last message of every partition, and reads up to those.
func readAll(t *testing.T, url, topic string) (messages []*message.Message) {
	t.Helper()
	publisher, err := brokers.Open(url)
	require.NoError(t, err)
	defer publisher.Close()
	const markers = 64
	for i := range markers {
		marker := message.NewMessage("marker", nil)
		marker.Metadata.Set(outbox.HeaderAggregateID, strconv.Itoa(i))
		require.NoError(t, publisher.Publish(topic, marker))
	}
	next, stop := testenv.Subscribe(t, url, topic)
	defer stop()
	for seen := 0; seen < markers; {
		if msg := next(); msg.UUID == "marker" {
			seen++
		} else {
			messages = append(messages, msg)
		}
	}
	return messages
}

// judge compares deliveries with each account's final version, where account 1 is first.
func judge(delivered []change, final []int) (duplicates int, err error) {
	reached := make([]int, len(final))
	for _, c := range delivered {
		switch last := &reached[c.Account-1]; {
		case c.RolledBack || c.Version > final[c.Account-1]:
			return 0, fmt.Errorf("account %d: version %d was never committed", c.Account, c.Version)
		case c.Version <= *last:
			duplicates++
		case c.Version > *last+1:
			return 0, fmt.Errorf("account %d: version %d came before %d", c.Account, c.Version, *last+1)
		default:
			*last++
		}
	}
	for i := range final {
		if reached[i] < final[i] {
			return 0, fmt.Errorf("account %d: version %d was lost", i+1, reached[i]+1)
		}
	}
	return duplicates, nil
}

// verify waits for the relays to finish, stops them, and judges what the broker holds.
func (w *workload) verify(t *testing.T, url string, relays ...*process) (duplicates int) {
	t.Helper()
	w.db.WaitUntilDrained()
	for _, r := range relays {
		r.terminate()
	}
	var delivered []change
	for _, msg := range readAll(t, url, w.topic) {
		var c change
		require.NoError(t, json.Unmarshal(msg.Payload, &c))
		delivered = append(delivered, c)
	}
	duplicates, err := judge(delivered, testenv.Column[int](w.db, "SELECT version FROM accounts ORDER BY id"))
	require.NoError(t, err)
	require.EqualValues(t, w.committed.Load(), len(delivered)-duplicates)
	require.EqualValues(t, w.committed.Load(), w.db.Count("outbox_log WHERE status = 'published' AND attempts = 0"))
	t.Logf("%d events, %d duplicates", len(delivered)-duplicates, duplicates)
	return duplicates
}

func TestTheJudgeCatchesEachFault(t *testing.T) {
	one, two := change{Account: 1, Version: 1}, change{Account: 1, Version: 2}
	for want, delivered := range map[string][]change{
		"was lost":        {one},
		"came before":     {two, one},
		"never committed": {one, {Account: 1, Version: 2, RolledBack: true}},
	} {
		_, err := judge(delivered, []int{2})
		require.ErrorContains(t, err, want)
	}
	duplicates, err := judge([]change{one, two, one}, []int{2})
	require.NoError(t, err)
	require.Equal(t, 1, duplicates)
}

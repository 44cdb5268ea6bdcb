package redisstreams_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
	"github.com/outbox/outbox/transports"
	tt "github.com/outbox/outbox/transports/internal/transporttest"
)

// The permissions that docs/redis.md lists.
const (
	toPublish   = "+multi +exec +xadd"
	toConsume   = "+xgroup +xreadgroup +xack +xautoclaim +get +set +pexpire +del"
	toTrim      = "+eval +evalsha +type +xinfo +xpending +xrange +xtrim +xlen"
	toTail      = "+xrevrange +xread"
	toReadLag   = "+xinfo +xrange"
	onACluster  = "+cluster|shards +cluster|slots +asking"
	onSentinels = "+sentinel|get-master-addr-by-name +sentinel|sentinels +subscribe +ping allchannels"
)

// addUser gives every server a new user with these ACL rules, and returns its login as a URL has it.
func addUser(t *testing.T, group redistest.Group, rules ...string) string {
	t.Helper()
	name := testenv.Name()
	for _, server := range group {
		all := append([]string{"on", ">" + servers.Password}, strings.Fields(strings.Join(rules, " "))...)
		require.NoError(t, connect(t, server).ACLSetUser(t.Context(), name, all...).Err())
	}
	return name + ":" + servers.Password
}

func TestEachMissingPermissionIsNamed(t *testing.T) {
	t.Parallel()
	server := testenv.Own(t, redistest.Start)
	as := func(rules ...string) string {
		return "redis://" + addUser(t, redistest.Group{server}, append(rules, "~order*")...) + "@" + server.Address()
	}
	underTest.RequireRefused(t, as(toPublish)+"/1", "allow the user +select")
	_, err := underTest.OpenSubscriber(t, as(toConsume)+"/1", "c").Subscribe(t.Context(), "order")
	require.ErrorContains(t, err, "allow the user +select")
	_, err = underTest.OpenSubscriber(t, as(toConsume), "c").Subscribe(t.Context(), "payment")
	require.ErrorContains(t, err, `allow this user the keys that start with "payment"`)
	for parameter, cure := range map[string]string{"?wait_replicas=1": "+wait:", "?wait_disk=true": "+waitaof:"} {
		underTest.RequireRefused(t, as(toPublish, "~outbox:* ~refused")+parameter, "allow the user "+cure)
		require.Error(t, tt.Send(t, underTest.Open(t, as(toPublish)+parameter), tt.Message("order", "k", "no"))[0])
	}
	require.Zero(t, connect(t, server).DBSize(t.Context()).Val())

	_, messages := underTest.Subscribe(t, as(toConsume, "+select")+"/1", "c", "order")
	tail, err := underTest.OpenSubscriber(t, as(toTail, "+select")+"/1", "c").Tail(t.Context(), "order", transports.TailOptions{})
	require.NoError(t, err)
	publisher := underTest.Open(t, as(toPublish, "+select +waitaof")+"/1?wait_disk=true")
	tt.RequireOutcomes(t, tt.Send(t, publisher, tt.Message("order", "k", "1")), nil)
	tt.Expect(t, messages, "1")
	tt.Expect(t, tail, "1")
}

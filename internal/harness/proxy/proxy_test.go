package proxy

import (
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// pair returns both ends of a connection from a client of a network.
func pair(t *testing.T, from *Client) (client, server net.Conn) {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, listener.Close()) })
	client, err = from.Dial(t.Context(), "tcp", listener.Addr().String())
	require.NoError(t, err)
	server, err = listener.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _, _ = client.Close(), server.Close() })
	require.NoError(t, server.SetDeadline(time.Now().Add(time.Minute)))
	return client, server
}

func send(t *testing.T, to net.Conn, text string) {
	t.Helper()
	_, err := io.WriteString(to, text)
	require.NoError(t, err)
}

func requireRest(t *testing.T, from net.Conn, want string) {
	t.Helper()
	got, err := io.ReadAll(from)
	require.NoError(t, err)
	require.Equal(t, want, string(got))
}

func awaitStrike(t *testing.T, n *Network) {
	t.Helper()
	require.Eventually(t, func() bool { return n.Hits.Load() > 0 }, time.Minute, time.Millisecond)
}

func TestAHealthyNetworkPassesOnLastWordsAndTheEnd(t *testing.T) {
	var n Network
	client, server := pair(t, n.NewClient())
	send(t, server, "goodbye")
	require.NoError(t, server.Close())
	requireRest(t, client, "goodbye")
	require.Equal(t, []int64{0, 1}, []int64{n.Hits.Load(), n.Hangups.Load()})
}

func TestACutEndsATransferHalfway(t *testing.T) {
	var n Network
	client, server := pair(t, n.NewClient())
	n.Set(Cut)
	send(t, client, "abcd")
	requireRest(t, server, "ab")
	requireRest(t, client, "")
	_, err := n.NewClient().Dial(t.Context(), "tcp", client.RemoteAddr().String())
	require.ErrorIs(t, err, errRefused)
}

func TestAStallDeliversLateWhatASenderHasGivenUpOn(t *testing.T) {
	var n Network
	client, server := pair(t, n.NewClient())
	n.Set(Stall)
	send(t, client, "late")
	require.NoError(t, client.Close())
	awaitStrike(t, &n)
	require.NoError(t, server.SetDeadline(time.Now().Add(50*time.Millisecond)))
	_, err := server.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	require.NoError(t, server.SetDeadline(time.Time{}))
	n.Set(Healthy)
	requireRest(t, server, "late")
}

func TestLostRepliesLetTheRequestThrough(t *testing.T) {
	var n Network
	client, server := pair(t, n.NewClient())
	n.Set(LoseReplies)
	send(t, client, "commit")
	_, err := io.ReadFull(server, make([]byte, len("commit")))
	require.NoError(t, err)
	send(t, server, "done")
	awaitStrike(t, &n)
	n.Set(Healthy)
	requireRest(t, client, "")
}

func TestSeveringEndsOneLineAndWhatItHeld(t *testing.T) {
	var n Network
	dead := n.NewClient()
	client, server := pair(t, dead)
	otherClient, otherServer := pair(t, n.NewClient())
	dead.Stall(true)
	send(t, client, "unsent")
	dead.Sever()
	requireRest(t, server, "")
	send(t, otherClient, "alive")
	require.NoError(t, otherClient.Close())
	requireRest(t, otherServer, "alive")
}

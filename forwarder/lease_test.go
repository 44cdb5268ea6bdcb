package forwarder

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestALateRenewalDoesNotShortenTheLease(t *testing.T) {
	var l lease
	require.Zero(t, l.remaining(epoch))
	l.extend(epoch.Add(10 * time.Second))
	l.extend(epoch.Add(5 * time.Second))
	require.Equal(t, 10*time.Second, l.remaining(epoch))
	require.Zero(t, l.remaining(epoch.Add(time.Minute)))
}

package redistest

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAServerThatCannotStartReportsItsLog(t *testing.T) {
	_, err := Start(t.Context(), "no-such-setting yes")
	require.ErrorContains(t, err, "no-such-setting")
}

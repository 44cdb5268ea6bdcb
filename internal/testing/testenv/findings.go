package testenv

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/testing/servers"
)

// Findings returns the doctor's findings as text, one a line. It requires that each finding has a
// cure (its advice on what to do) unless its level is OK, and that none shows the servers' password.
func Findings(tb testing.TB, findings []finding.Finding) string {
	tb.Helper()
	var lines strings.Builder
	for _, found := range findings {
		require.Equal(tb, found.Level == finding.OK, found.Cure == "", "%+v", found)
		fmt.Fprintf(&lines, "%s %s: %s => %s\n", found.Level, found.Check, found.Summary, found.Cure)
	}
	require.NotContains(tb, lines.String(), servers.Password)
	return lines.String()
}

package e2e

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestShellCompletion(t *testing.T) {
	program := plainBuild(t)
	for typed, want := range map[string]string{"": "relay", "relay --bro": "--broker-url"} {
		output, err := exec.CommandContext(t.Context(), program, append(strings.Fields(typed), "--generate-shell-completion")...).Output()
		require.NoError(t, err)
		require.Contains(t, string(output), want)
	}
}

func TestTheOrdersExample(t *testing.T) {
	run := func(t *testing.T, url string) {
		example := exec.CommandContext(t.Context(), "go", "run", "../../examples/orders")
		example.Env = append(os.Environ(), "OUTBOX_BROKER_URL="+url)
		output, err := example.CombinedOutput()
		require.NoError(t, err, string(output))
		require.Contains(t, string(output), "All 5 committed events arrived")
		require.NotContains(t, string(output), "order 2  order.paid")
	}
	t.Run("in process", func(t *testing.T) { run(t, "") })
	onEachBroker(t, run)
}

package e2e

import (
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

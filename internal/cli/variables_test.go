package cli

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/internal/testing/testenv"
)

// Commands share a flag's variable, so OUTBOX_JSON=true must not name a file in one of them.
func TestAFlagIsASwitchInEveryCommandOrInNone(t *testing.T) {
	takesValue := map[string]bool{}
	eachCommand(newRoot(), nil, func(command *cli.Command, path []string) {
		for _, f := range command.Flags {
			name, takes := f.Names()[0], f.(cli.DocGenerationFlag).TakesValue()
			if elsewhere, seen := takesValue[name]; seen {
				require.Equal(t, elsewhere, takes, "%v --%s", path, name)
			}
			takesValue[name] = takes
		}
	})
	require.Contains(t, takesValue, "json")
}

func TestAConsumersNameIsNotGrantedAsARole(t *testing.T) {
	t.Setenv("OUTBOX_CONSUMER", "billing")
	code, stdout, stderr := run(t.Context(), "grants")
	require.Equal(t, exitUsage, code, stdout)
	require.Contains(t, stderr, "name a role")
}

func TestAllDeadLettersDoesNotMeanAllRowsOfAnImport(t *testing.T) {
	t.Setenv("OUTBOX_ALL", "true")
	t.Setenv("OUTBOX_DATABASE_URL", testenv.NewDatabase(t).URL)
	code, _, stderr := run(t.Context(), "import", "--from", "old")
	require.Equal(t, exitUsage, code, stderr)
	require.Contains(t, stderr, "one of --pending-if-null")
}

package outbox_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryExportedPackageHasAnExampleThatRuns(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{if ne .Name "main"}}{{.Dir}}{{end}}`, "./...").Output()
	require.NoError(t, err)
	root, err := os.Getwd()
	require.NoError(t, err)
	for dir := range strings.SplitSeq(strings.TrimSpace(string(output)), "\n") {
		if dir = "." + strings.TrimPrefix(dir, root); strings.Contains(dir, "/internal/") {
			continue
		}
		tests, err := filepath.Glob(dir + "/*_test.go")
		require.NoError(t, err)
		require.True(t, slices.ContainsFunc(tests, func(path string) bool {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			return bytes.Contains(text, []byte("\n\t// Output:"))
		}), dir)
	}
}

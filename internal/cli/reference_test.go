package cli

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/urfave/cli/v3"
)

var update = flag.Bool("update", false, "write the table of flags into docs/cli.md")

const (
	referencePath = "../../docs/cli.md"
	flagsHeading  = "| Flag | Commands | Default | Meaning |\n|---|---|---|---|\n"
)

var placeholder = regexp.MustCompile("`([^`]+)`")

// flagTable has a row for each flag, with all the commands in which it means the same.
func flagTable() string {
	type row struct{ name, byDefault, meaning string }
	var rows []row
	commands := map[row][]string{}
	eachCommand(newRoot(), nil, func(command *cli.Command, path []string) {
		for _, f := range command.Flags {
			doc := f.(cli.DocGenerationFlag)
			r := row{name: f.Names()[0], meaning: placeholder.ReplaceAllString(doc.GetUsage(), "$1")}
			if doc.IsDefaultVisible() {
				r.byDefault = strings.Trim(doc.GetValue(), `"`)
			}
			if commands[r] == nil {
				rows = append(rows, r)
			}
			commands[r] = append(commands[r], cmp.Or(strings.Join(path, " "), "all"))
		}
	})
	var table strings.Builder
	for _, r := range rows {
		fmt.Fprintf(&table, "| `--%s` | %s | %s | %s |\n", r.name, strings.Join(commands[r], ", "), r.byDefault, r.meaning)
	}
	return flagsHeading + table.String()
}

func TestTheReferenceHasEveryCommandAndFlag(t *testing.T) {
	page, err := os.ReadFile(referencePath)
	require.NoError(t, err)
	prose, _, _ := strings.Cut(string(page), flagsHeading)
	if *update {
		page = []byte(prose + flagTable())
		require.NoError(t, os.WriteFile(referencePath, page, 0o600))
	}
	require.Equal(t, prose+flagTable(), string(page), "run: go test ./internal/cli -run Reference -update")
	eachCommand(newRoot(), nil, func(_ *cli.Command, path []string) {
		require.Regexp(t, "(?m)^\\|.*`outbox "+strings.Join(path, "[^|]*"), prose)
	})
}

func TestTheDocsAndTheHelpUseOnlyFlagsThatExist(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	var texts []string
	for _, path := range append(pages, "../../README.md", "../../deploy/alerts.yml") {
		page, err := os.ReadFile(path)
		require.NoError(t, err)
		texts = append(texts, string(page))
	}
	root, known, checked := newRoot(), map[string][]string{}, 0
	eachCommand(root, nil, func(command *cli.Command, path []string) {
		texts = append(texts, command.Description)
		for _, f := range slices.Concat(root.Flags, command.Flags) {
			for i := range path { // A group stands for its commands.
				name := strings.Join(path[:i+1], " ")
				known[name] = append(known[name], f.Names()[0], "help")
			}
		}
	})
	commandLine, flagName := regexp.MustCompile("\\boutbox ([a-z]+)( [a-z]+)?([^`|#\n]*)"), regexp.MustCompile(` \[?--([a-z-]+)`)
	for _, line := range commandLine.FindAllStringSubmatch(strings.Join(texts, "\n"), -1) {
		flags := known[line[1]+line[2]]
		if flags == nil {
			flags = known[line[1]]
		}
		for _, used := range flagName.FindAllStringSubmatch(line[3], -1) {
			require.Contains(t, flags, used[1], line[0])
			checked++
		}
	}
	require.Greater(t, checked, 100)
}

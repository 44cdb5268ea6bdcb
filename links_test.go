package outbox_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	// link wants a dot or a slash in a path, since generic code such as G[User](db) looks like a link too.
	link        = regexp.MustCompile(`\]\(((?:[\w./-]*[./][\w./-]*)?)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^\w -]`)
)

func readPage(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func anchorsOf(page string) (anchors []string) {
	for _, match := range heading.FindAllStringSubmatch(page, -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}

func TestTheREADMEListsEveryPageAndNoLinkIsBroken(t *testing.T) {
	pages, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	_, contents, _ := strings.Cut(readPage(t, "README.md"), "## The manual")
	for _, page := range pages {
		assert.Contains(t, contents, "("+page+")")
	}
	for _, page := range append(pages, "README.md", "CONTRIBUTING.md", "examples/README.md") {
		for _, match := range link.FindAllStringSubmatch(readPage(t, page), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); assert.NoError(t, err, page) && match[2] != "" {
				assert.Contains(t, anchorsOf(readPage(t, target)), match[2], "%s links to %s", page, target)
			}
		}
	}
}

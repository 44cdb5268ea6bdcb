package outbox_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// These tests keep the structure that CONTRIBUTING.md describes.

// projectFiles returns the slash-separated paths of the project's files, without what tools and builds leave behind.
func projectFiles(t *testing.T) (paths []string) {
	t.Helper()
	require.NoError(t, fs.WalkDir(os.DirFS("."), ".", func(file string, entry fs.DirEntry, err error) error {
		name := path.Base(file)
		isHidden := strings.HasPrefix(name, ".") && name != "."
		switch {
		case err != nil:
			return err
		case !entry.IsDir():
			paths = append(paths, file)
		case isHidden || slices.Contains([]string{"bin", "dist", "node_modules"}, name):
			return fs.SkipDir
		}
		return nil
	}))
	return paths
}

// sourceOutsideTheDriver parses the code that must work on any database: all but the drivers, tests and examples.
func sourceOutsideTheDriver(t *testing.T) map[string]*ast.File {
	t.Helper()
	exempt := regexp.MustCompile(`^(internal/(postgres|sqlstore|mysql|sqlite)|internal/testing|examples|bench)/|/(driver|transport)test/|_test\.go$`)
	files := map[string]*ast.File{}
	for _, file := range projectFiles(t) {
		if strings.HasSuffix(file, ".go") && !exempt.MatchString(file) {
			var err error
			files[file], err = parser.ParseFile(token.NewFileSet(), file, nil, 0)
			require.NoError(t, err)
		}
	}
	require.Contains(t, files, "store/store.go")
	return files
}

// importersOf returns the files that import a package whose path matches.
func importersOf(files map[string]*ast.File, pattern string) (importers []string) {
	matches := regexp.MustCompile(pattern).MatchString
	for name, file := range files {
		if slices.ContainsFunc(file.Imports, func(spec *ast.ImportSpec) bool { return matches(spec.Path.Value) }) {
			importers = append(importers, name)
		}
	}
	return importers
}

func TestEachDatabaseStaysBehindItsDriver(t *testing.T) {
	files := sourceOutsideTheDriver(t)
	takePgxTypes := []string{"store/store.go", "store/enqueue.go", "store/scheduled.go", "inbox/new.go", "outboxtest/memory.go"}
	const opensConnections = "internal/database/postgres.go"
	assert.ElementsMatch(t, append(takePgxTypes, opensConnections), importersOf(files, `github\.com/jackc/`))
	assert.Empty(t, importersOf(files, `pgerrcode|pgconn|lib/pq`), "only the driver knows PostgreSQL's errors")
	for _, file := range importersOf(files, `/internal/(postgres|sqlstore|mysql|sqlite)|gorm\.io/driver/|go-sql-driver`) {
		assert.Regexp(t, `^(store/|inbox/new\.go|internal/database/|conformance/(database.go|mysql/|sqlite/)|internal/harness/scenario/gorm.go)`,
			file, "only constructors may name a database")
	}
	assert.Empty(t, importersOf(files, `/internal/testing/`), "what users link must not start servers")
}

func TestOnlyTheDriverHasSQL(t *testing.T) {
	looksLikeSQL := regexp.MustCompile(
		`\b(SELECT|UPDATE|DELETE)\b(?s:.*)\b(FROM|SET)\b|^\s*SELECT \S+$|\b(INSERT INTO|(CREATE|ALTER|DROP) (TABLE|SCHEMA)|GRANT .* ON)\b|\bpg_\w+\(|set_config`)
	for name, file := range sourceOutsideTheDriver(t) {
		if name == "outboxtest/gorm.go" {
			continue // It stands in for a driver, with a table of its own on a test's SQLite.
		}
		for node := range ast.Preorder(file) {
			if literal, isLiteral := node.(*ast.BasicLit); isLiteral && literal.Kind == token.STRING {
				text, err := strconv.Unquote(literal.Value)
				require.NoError(t, err)
				assert.NotRegexp(t, looksLikeSQL, text, name)
			}
		}
	}
}

func TestTheMapNamesEveryPackageAndNoFolderThatHasGone(t *testing.T) {
	guide, err := os.ReadFile("CONTRIBUTING.md")
	require.NoError(t, err)
	var mapped []string
	for _, row := range regexp.MustCompile("(?m)^\\| `([^`]+)/` \\|").FindAllStringSubmatch(string(guide), -1) {
		mapped = append(mapped, row[1])
		assert.DirExists(t, row[1])
	}
	for _, file := range projectFiles(t) {
		if strings.HasSuffix(file, ".go") {
			require.Contains(t, mapped, path.Dir(file))
		}
	}
}

package outbox_test

import (
	"bytes"
	"go/ast"
	"go/doc"
	"go/parser"
	"go/printer"
	"go/token"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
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

// goTestFiles returns the paths of the module's test files. Reading each directory also tells Go's test cache that this
// package's tests depend on every source file, which it cannot know of those that run `go list`.
func goTestFiles(t *testing.T) (paths []string) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if slices.Contains([]string{".git", "bin", "node_modules"}, filepath.Base(path)) && entry.IsDir() {
			return fs.SkipDir
		}
		if strings.HasSuffix(path, "_test.go") {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func TestEveryExampleCanBePasted(t *testing.T) {
	examples := 0
	for _, path := range goTestFiles(t) {
		positions := token.NewFileSet()
		file, err := parser.ParseFile(positions, path, nil, parser.ParseComments)
		require.NoError(t, err)
		for _, example := range doc.Examples(file) {
			examples++
			name := path + ": Example" + example.Name
			// Play is the example as a program, with the imports and declarations of its file that it uses.
			require.NotNil(t, example.Play, "%s uses something from another file", name)
			for _, imported := range file.Imports {
				if strings.Contains(imported.Path.Value, "/internal/") {
					assert.NotContains(t, printed(t, positions, example.Play), imported.Path.Value, name)
				}
			}
			if _, showsWholeFile := example.Code.(*ast.File); !showsWholeFile {
				assert.Len(t, example.Play.Decls, 2, "%s must need only its imports, since go doc shows only its body", name)
			}
			assert.Empty(t, droppedErrors(t, positions, example.Code), name)
		}
	}
	require.Greater(t, examples, 20)
}

// internal/testing/e2e compiles and runs the snippet.
func TestTheREADMESnippetDropsNoError(t *testing.T) {
	readme, err := os.ReadFile("README.md")
	require.NoError(t, err)
	snippet := regexp.MustCompile("(?s)```go\n(.*?)```").FindStringSubmatch(string(readme))[1]
	positions := token.NewFileSet()
	function, err := parser.ParseExprFrom(positions, "README.md", "func() error {\n"+snippet+"}", 0)
	require.NoError(t, err)
	require.Empty(t, droppedErrors(t, positions, function))
}

// droppedErrors returns the statements that discard a call's last result, that assign to err when the next statement does
// not look at it, or that call a named function with `go`. The linter's errcheck finds calls whose results are not assigned.
func droppedErrors(t *testing.T, positions *token.FileSet, code ast.Node) (dropped []string) {
	t.Helper()
	usesErr := regexp.MustCompile(`^(if err\b|return .*\berr\b|fmt\.Print.*\berr\b)`)
	for node := range ast.Preorder(code) {
		block, isBlock := node.(*ast.BlockStmt)
		if !isBlock {
			continue
		}
		for i, statement := range block.List {
			drops := false
			switch statement := statement.(type) {
			case *ast.GoStmt:
				_, isLiteral := statement.Call.Fun.(*ast.FuncLit)
				drops = !isLiteral
			case *ast.AssignStmt:
				_, isCall := statement.Rhs[0].(*ast.CallExpr)
				last := printed(t, positions, statement.Lhs[len(statement.Lhs)-1])
				isChecked := i+1 < len(block.List) && usesErr.MatchString(printed(t, positions, block.List[i+1]))
				drops = last == "_" && isCall || last == "err" && !isChecked
			}
			if drops {
				dropped = append(dropped, printed(t, positions, statement))
			}
		}
	}
	return dropped
}

func printed(t *testing.T, positions *token.FileSet, node ast.Node) string {
	t.Helper()
	var text strings.Builder
	require.NoError(t, printer.Fprint(&text, positions, node))
	return text.String()
}

package outbox_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const modulePath = "github.com/outbox/outbox"

// listedPackage is what `go list` says of a package, or of a test binary if its path ends in ".test".
type listedPackage struct {
	ImportPath, Name string
	// Deps has indirect imports too.
	Deps   []string
	Module struct{ Path string }
}

// importGraph holds each package by its path.
type importGraph map[string]listedPackage

func loadImportGraph(t *testing.T) importGraph {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-test", "-tags", "soak", "-json=ImportPath,Name,Deps,Module", "./...")
	list.Stderr = t.Output()
	output, err := list.Output()
	require.NoError(t, err)
	graph := importGraph{}
	for decoder := json.NewDecoder(bytes.NewReader(output)); decoder.More(); {
		var pkg listedPackage
		require.NoError(t, decoder.Decode(&pkg))
		graph[pkg.ImportPath] = pkg
	}
	return graph
}

// modules returns the modules that these packages link.
func (g importGraph) modules(paths ...string) map[string]bool {
	modules := map[string]bool{}
	for _, path := range paths {
		for _, dependency := range g[path].Deps {
			modules[g[dependency].Module.Path] = true
		}
	}
	return modules
}

// `go mod tidy` in a user's module records the modules that are needed by the tests of every package that the user links,
// whatever their build tags. A test that needs another module belongs in internal/testing/integration.
func TestOurTestsAddOnlyTestifyToAUsersGoSum(t *testing.T) {
	graph := loadImportGraph(t)
	// Any package's tests may use testify, and what it takes to write, relay and consume events.
	common := graph.modules(modulePath+".test", modulePath+"/store", modulePath+"/forwarder", modulePath+"/inbox")
	// The users of these packages need these modules to make any use of them.
	usedWith := map[string][]string{
		"ormadapter": {"gorm.io/driver/postgres"},
		"outboxtest": {"gorm.io/driver/postgres"},
		"telemetry":  {"go.opentelemetry.io/otel/sdk", "go.opentelemetry.io/otel/sdk/metric", "golang.org/x/sys"},
	}
	require.Contains(t, graph, modulePath+"/store.test")
	for path, pkg := range graph {
		isImportable := pkg.Module.Path == modulePath && pkg.Name != "main" && !strings.Contains(path, "/internal/")
		if isTestVariant := strings.Contains(path, " "); !isImportable || isTestVariant {
			continue
		}
		allowed := graph.modules(path)
		maps.Copy(allowed, common)
		for _, module := range usedWith[strings.TrimPrefix(path, modulePath+"/")] {
			allowed[module] = true
		}
		for _, linked := range append(pkg.Deps, path) {
			added := graph.modules(linked + ".test")
			maps.DeleteFunc(added, func(module string, _ bool) bool { return allowed[module] })
			assert.Empty(t, slices.Sorted(maps.Keys(added)), "the tests of %s add these modules for a user of %s", linked, path)
		}
	}
}

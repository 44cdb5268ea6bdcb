package e2e

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/testing/databases"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

const module = "github.com/outbox/outbox"

var goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")

func goBlocksOf(t *testing.T, page string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	for _, match := range goBlock.FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func buildSource(t *testing.T, code string) (program string) {
	t.Helper()
	source, program := filepath.Join(t.TempDir(), "main.go"), filepath.Join(t.TempDir(), "program")
	require.NoError(t, os.WriteFile(source, []byte(code), 0o600))
	output, err := exec.CommandContext(t.Context(), "go", "build", "-o", program, source).CombinedOutput()
	require.NoError(t, err, string(output))
	return program
}

func TestGettingStarted(t *testing.T) {
	t.Parallel()
	program := buildSource(t, goBlocksOf(t, "../../../docs/getting-started.md")[0])
	db := databases.PlainMySQL.Empty(t)
	dsn := regexp.MustCompile(`^mysql://(.*)@([^/]*)/(\w*).*`).ReplaceAllString(db.URL, "$1@tcp($2)/$3")
	env := []string{"OUTBOX_DATABASE_URL=" + dsn, "OUTBOX_BROKER_URL=" + testenv.Own(t, redistest.Start).URL()}
	service := startProcess(t, program, env)
	service.waitForLog("billing order")
	testenv.WaitFor(t, "two invoices and a dead letter", func() bool {
		return db.Count("invoices") == 2 && db.Count("outbox_parked WHERE dead_at IS NOT NULL") == 1
	})
	require.Equal(t, []string{"1", "3"}, db.Strings("SELECT order_id FROM invoices ORDER BY 1"))
	list := startProcess(t, plainBuild(t), env, "dead", "list")
	list.waitForLog("there is nothing to bill")
	service.terminate()
}

// snippetImports are what a snippet may use without saying so. A name that two packages share stands for ours.
var snippetImports = append(strings.Fields(`context database/sql errors fmt net/http os path/filepath sync testing time
	github.com/IBM/sarama github.com/ThreeDotsLabs/watermill/pubsub/gochannel github.com/stretchr/testify/assert
	github.com/ThreeDotsLabs/watermill/message github.com/jackc/pgx/v5 github.com/jackc/pgx/v5/pgxpool
	github.com/stretchr/testify/require gorm.io/gorm`), strings.Fields(strings.ReplaceAll(`@ @/conformance @/conformance/target @/console
	@/doctor @/forwarder @/inbox @/ormadapter @/outboxtest @/sensitive @/store @/store/mysql @/store/wal @/telemetry @/transports
	@/transports/brokers @/transports/kafka @/transports/rabbitmq @/transports/redisstreams @/transports/routing
	@/transports/sqs @/transports/webhook`, "@", module))...)

// Of the packages that are called sqlite, one page means the suite's, and the others GORM's dialect.
const suitesSQLite, gormsSQLite = module + "/conformance/sqlite", "github.com/glebarez/sqlite"

// snippetNames are the names that the manual uses throughout.
const snippetNames = `
var (
	ctx        context.Context
	t          *testing.T
	pool       *pgxpool.Pool
	tx         pgx.Tx
	db         *gorm.DB
	box        *ormadapter.Outbox
	events     *store.Store
	broker     transports.Publisher
	publisher  message.Publisher
	subscriber transports.Subscriber
	in         *inbox.Inbox[pgx.Tx]
	brokerURL  string
	url        string
)

type Order struct {
	outbox.Recorder
	ID, Cents int
	Status    string
}
`

// readersOwn matches the errors that a snippet may have: it leaves some names to the reader, and goes on after its last line.
var readersOwn = regexp.MustCompile(`not used|^missing return|^undefined: (Invoice|Paid(V\d)?|User|book|breaker|errTooLate|` +
	`handle|insertAll|mail|mux|newService|onPaidV\d|order|orderpb|proto|reserve|router|signedIn|subscribed|throttle)$`)

func TestTheManualsGoFitsTheAPI(t *testing.T) {
	t.Parallel()
	listing, err := exec.CommandContext(t.Context(), "go", slices.Concat(
		[]string{"list", "-export", "-deps", "-f", "{{.ImportPath}}={{.Export}}", suitesSQLite, gormsSQLite}, snippetImports)...).Output()
	require.NoError(t, err)
	exports := map[string]string{}
	for line := range strings.Lines(string(listing)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), "=")
		exports[path] = file
	}
	positions := token.NewFileSet()
	packages := importer.ForCompiler(positions, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })

	pages, err := filepath.Glob("../../../docs/*.md")
	require.NoError(t, err)
	checked := 0
	for _, page := range append(pages, "../../../README.md") {
		sqlite := gormsSQLite
		if filepath.Base(page) == "conformance.md" {
			sqlite = suitesSQLite
		}
		head := fmt.Sprintf("package snippet\nimport (\n%q\n\"%s\"\n)\n", sqlite, strings.Join(snippetImports, "\"\n\""))
		for _, block := range goBlocksOf(t, page) {
			if strings.HasPrefix(block, "package main") {
				continue // TestGettingStarted runs it.
			}
			if !strings.Contains("\n"+block, "\nfunc ") {
				block = "func _() error {\n" + block + "}"
			}
			file, err := parser.ParseFile(positions, filepath.Base(page), head+block+snippetNames, 0)
			require.NoError(t, err, block)
			config := types.Config{Importer: packages, Error: func(err error) {
				found, _ := errors.AsType[types.Error](err)
				assert.Regexp(t, readersOwn, found.Msg, "%s:\n%s", filepath.Base(page), block)
			}}
			_, _ = config.Check("snippet", positions, []*ast.File{file}, nil) // The function above gets every error.
			checked++
		}
	}
	require.Greater(t, checked, 30)
}

package testenv

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/outbox/outbox/internal/testing/servers"
)

// An Example function has no *testing.T, and it appears in the documentation, so it must not
// call test helpers that users cannot import. So it reads its server's URL from the
// environment, as a user's program would, and the package's TestMain provides the server:
//
//	func TestMain(m *testing.M) { testenv.Main(m, testenv.DatabaseURL("Example")) }
//
// The call names the example so that `go test -run TestSomethingElse` starts no server for it.

// Variable is an environment variable that [Main] sets for an Example function.
type Variable struct {
	example, name string
	// value starts the server, and is called only if the example is going to run.
	value func() (string, error)
}

// DatabaseURL has [Main] set DATABASE_URL to a new database with no tables, for the Example function that example
// names. The database is on the shared server or, if there are settings, on another server that has them.
func DatabaseURL(example string, settings ...string) Variable {
	postgres := sharedPostgres
	if len(settings) > 0 {
		postgres = Share(servers.StartPostgres, settings...)
	}
	return Variable{example: example, name: "DATABASE_URL", value: func() (string, error) {
		server, err := postgres()
		if err != nil {
			return "", err
		}
		name := Name()
		return server.URL(name), server.CreateDatabase(context.Background(), name, "")
	}}
}

// Broker is a running private broker.
type Broker interface {
	io.Closer
	URL() string
}

// BrokerURL has [Main] set the environment variable called name to the URL of a shared
// broker, for the Example function that example names.
func BrokerURL[B Broker](example, name string, broker Shared[B]) Variable {
	return Variable{example: example, name: name, value: func() (string, error) {
		server, err := broker()
		if err != nil {
			return "", err
		}
		return server.URL(), nil
	}}
}

// set provides the variable if its example is going to run. An example cannot skip itself, so if -short keeps its server
// from starting, set adds the example to the flag -skip.
func (v Variable) set() error {
	// The variable is overwritten first, so that no example can reach a server that the developer's own environment names.
	if err := os.Setenv(v.name, "not provided by TestMain"); err != nil {
		return err
	}
	selected, err := regexp.MatchString(testFlag("run"), v.example)
	if err != nil || !selected || testFlag("list") != "" {
		return nil //nolint:nilerr // A pattern may be valid only level by level, between its slashes. Package testing judges it.
	}
	value, err := v.value()
	if errors.Is(err, ErrShort) {
		return flag.Set("test.skip", strings.TrimPrefix(testFlag("skip")+"|^"+v.example+"$", "|"))
	}
	if err != nil {
		return fmt.Errorf("provide %s for %s: %w", v.name, v.example, err)
	}
	return os.Setenv(v.name, value)
}

// testFlag returns the value of one of the flags of `go test`.
func testFlag(name string) string { return flag.Lookup("test." + name).Value.String() }

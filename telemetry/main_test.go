package telemetry_test

import (
	"testing"

	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.DatabaseURL("ExampleObserveBacklog")) }

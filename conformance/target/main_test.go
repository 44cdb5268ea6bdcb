package target_test

import (
	"testing"

	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, redistest.URL("ExampleFromURL")) }

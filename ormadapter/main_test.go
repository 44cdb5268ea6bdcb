package ormadapter_test

import (
	"testing"

	"github.com/outbox/outbox/internal/testing/testenv"
)

// The package's other tests are in internal/testing/gormplugin.
func TestMain(m *testing.M) { testenv.Main(m, testenv.DatabaseURL("Example")) }

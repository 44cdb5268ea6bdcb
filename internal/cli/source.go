package cli

import (
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/wal"
)

func sourceFlags() []cli.Flag {
	return []cli.Flag{
		stringFlag("source", "table", "where relays get events: table, or wal for logical replication"),
		stringFlag("wal-url", "", "PostgreSQL `URL` for replication, past any pooler (default: --database-url)"),
	}
}

// openWAL checks --source and --wal-url. It returns a store that reads the write-ahead log, or nil for --source table.
func openWAL(command *cli.Command, events *store.Store, maxSlotLagBytes int64) (*wal.Store, error) {
	switch source := strings.ToLower(command.String("source")); {
	case source == "table" && command.String("wal-url") != "":
		return nil, usagef("--wal-url goes with --source wal")
	case source == "table":
		return nil, nil //nolint:nilnil // The caller then uses the store that it has.
	case source != "wal":
		return nil, usagef("--source must be table or wal")
	case hasTenants(command):
		return nil, usagef("--source wal takes a replication slot for each outbox, so it does not go with --schemas")
	}
	log, err := wal.New(events, wal.Config{URL: command.String("wal-url"), MaxSlotLagBytes: maxSlotLagBytes})
	if err != nil {
		return nil, usageError{err}
	}
	return log, nil
}

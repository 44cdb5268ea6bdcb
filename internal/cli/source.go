package cli

import (
	"strings"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
	"github.com/outbox/outbox/store/wal"
)

const mebibyte = 1 << 20

func sourceFlags() []cli.Flag {
	return []cli.Flag{
		stringFlag("source", "table", "where relays get events: table, or wal for logical replication"),
		stringFlag("wal-url", "", "PostgreSQL `URL` for replication, past any pooler (default: --database-url)"),
	}
}

// openWAL returns nil unless the source is the WAL. A limit of 0 stands for the default.
func openWAL(command *cli.Command, events *store.Store, maxLagMiB int) (*wal.Store, error) {
	const mostMiB = 1 << 30
	switch source := strings.ToLower(command.String("source")); {
	case source == "table" && command.String("wal-url") != "":
		return nil, usagef("--wal-url goes with --source wal")
	case source == "table":
		return nil, nil //nolint:nilnil // There is none, and that is no error.
	case source != "wal":
		return nil, usagef("--source must be table or wal")
	case maxLagMiB > mostMiB:
		return nil, usagef("--max-slot-lag-mib is %d; give it in MiB, such as 1024", maxLagMiB)
	}
	log, err := wal.New(events, wal.Config{URL: command.String("wal-url"), MaxLagBytes: int64(maxLagMiB) * mebibyte})
	if err != nil {
		return nil, usagef("--wal-url: %w", err)
	}
	return log, nil
}

package cli

import (
	"context"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/store"
)

type versions struct {
	Version       string `json:"version"`
	SchemaVersion int    `json:"schema_version"`
	Go            string `json:"go"`
}

func versionCommand() *cli.Command {
	return &cli.Command{
		Name:  "version",
		Usage: "show the program's version and the schema version that it needs",
		Flags: []cli.Flag{jsonFlag()},
		Action: func(_ context.Context, command *cli.Command) error {
			v := versions{Version: "unknown", SchemaVersion: store.SchemaVersion, Go: runtime.Version()}
			if build, ok := debug.ReadBuildInfo(); ok {
				v.Version = build.Main.Version
			}
			return report(command, v, func(out io.Writer, v versions) error {
				_, err := fmt.Fprintf(out, "outbox %s, schema version %d, %s\n", v.Version, v.SchemaVersion, v.Go)
				return err
			})
		},
	}
}

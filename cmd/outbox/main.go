// Command outbox migrates, relays and inspects a transactional outbox.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/outbox/outbox/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal cancels ctx, so that the command stops cleanly. Calling stop then restores
	// the default handling, so that a second signal ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, os.Args, os.Stdout, os.Stderr))
}

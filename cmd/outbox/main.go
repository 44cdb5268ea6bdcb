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
	// The first signal stops cleanly, and a second one at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Run(ctx, os.Args, os.Stdout, os.Stderr))
}

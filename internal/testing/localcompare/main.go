// Command localcompare is `outbox compare` on private servers. It passes its arguments on.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/outbox/outbox/internal/cli"
	"github.com/outbox/outbox/internal/testing/kafkatest"
	"github.com/outbox/outbox/internal/testing/rabbitmqtest"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	code, err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "compare:", err)
	}
	os.Exit(code)
}

func run(ctx context.Context) (exitCode int, _ error) {
	fmt.Fprintln(os.Stderr, "Starting PostgreSQL, Kafka, RabbitMQ and Redis...")
	postgres, err := servers.StartPostgres(ctx)
	if err != nil {
		return 1, err
	}
	defer postgres.Close()
	kafka, err := kafkatest.Start(ctx)
	if err != nil {
		return 1, err
	}
	defer kafka.Close()
	rabbitMQ, err := rabbitmqtest.Start(ctx)
	if err != nil {
		return 1, err
	}
	defer rabbitMQ.Close()
	redis, err := redistest.Start(ctx)
	if err != nil {
		return 1, err
	}
	defer redis.Close()
	args := []string{
		"outbox", "compare", "--database-url", postgres.URL("postgres"),
		"--broker-url", kafka.URL(), "--broker-url", rabbitMQ.URL(), "--broker-url", redis.URL(),
	}
	return cli.Run(ctx, append(args, os.Args[1:]...), os.Stdout, os.Stderr), nil
}

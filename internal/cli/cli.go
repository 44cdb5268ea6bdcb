// Package cli is the outbox command. Each subcommand has a file that declares its flags and holds its action.
//
// Two rules hold throughout. Text that comes from a database or a broker goes through printable or writeJSON, so that it
// cannot control the terminal. And no message quotes text that may hold a password, which secrets.go explains.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/urfave/cli/v3"
)

// Exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
)

// usageError is a mistake in the command line itself. The command exits with exitUsage for it.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Run runs a command line, whose first word is the program's name, and returns the exit code.
// It prints any error to stderr, on one line.
func Run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	if len(args) > 1 && args[1] == "--version" {
		args = slices.Concat(args[:1], []string{"version"}, args[2:])
	}
	root := newRoot()
	root.Writer, root.ErrWriter = stdout, parseErrorWriter{stderr}
	err := root.Run(ctx, args)
	if err == nil {
		return 0
	}
	fmt.Fprintln(root.ErrWriter, "outbox: "+printable(errorText(err)))
	if _, misused := errors.AsType[usageError](err); misused {
		return exitUsage
	}
	return exitFailure
}

func newRoot() *cli.Command {
	root := &cli.Command{
		Name:  "outbox",
		Usage: "publish events from an outbox in PostgreSQL, MySQL or SQLite to Kafka, RabbitMQ, Redis, SQS, BullMQ or webhooks",
		Description: `Every flag can also be set by its OUTBOX_* variable, which keeps passwords out of the process list.

Examples:
  export OUTBOX_DATABASE_URL=postgres://app:secret@localhost/shop
  outbox migrate
  outbox relay --broker-url kafka://localhost:9092
  outbox status
  outbox doctor`,
		Commands: []*cli.Command{
			migrateCommand(), grantsCommand(), relayCommand(), monitorCommand(), statusCommand(), doctorCommand(),
			consoleCommand(), consumersCommand(), eventsCommand(), deadCommand(), scheduledCommand(), replayCommand(),
			pruneCommand(), eraseCommand(), tailCommand(), subscribeCommand(), awaitCommand(),
			importCommand(), debeziumCommand(), compareCommand(), versionCommand(),
		},
		Flags:                           databaseFlags(),
		EnableShellCompletion:           true,
		ConfigureShellCompletionCommand: func(completion *cli.Command) { completion.Hidden = false },
		ExitErrHandler:                  func(context.Context, *cli.Command, error) {}, // Our Run prints the errors.
	}
	addCommonChecks(root)
	return root
}

// addCommonChecks gives a command and all its subcommands the same messages for a mistaken
// command line, and wraps their actions in the checks and defaults that all of them need.
func addCommonChecks(command *cli.Command) {
	command.OnUsageError = func(_ context.Context, command *cli.Command, err error, _ bool) error {
		return usagef("%w; see `%s --help`", err, command.FullName())
	}
	action := command.Action
	command.Action = func(ctx context.Context, command *cli.Command) error {
		// While the command line was parsed, standard error went through a writer that hides any
		// password that the parser's messages quote. The action gets the unfiltered standard error.
		if parsing, ok := command.Root().ErrWriter.(parseErrorWriter); ok {
			command.Root().ErrWriter = parsing.stderr
		}
		switch {
		case action == nil && command.NArg() == 0:
			return cli.ShowSubcommandHelp(command)
		case action == nil:
			closest := cli.SuggestCommand(command.Commands, command.Args().First())
			return usagef("no such command; the closest is `%s %s`", command.FullName(), closest)
		case command.NArg() > 0 && len(command.VisibleCommands()) > 0:
			closest := cli.SuggestCommand(command.VisibleCommands(), command.Args().First())
			return usagef("`%s` takes only flags or a subcommand, of which the closest is `%[1]s %s`; see `%[1]s --help`",
				command.FullName(), closest)
		case command.NArg() > 0 && command.ArgsUsage == "":
			// The message does not show the argument, since it is often a URL with a password.
			return usagef("`%s` takes only flags; see `%[1]s --help`", command.FullName())
		}
		if err := refuseMisplacedSecrets(command); err != nil {
			return err
		}
		if err := takeSchemasFromURLs(command); err != nil {
			return err
		}
		return action(ctx, command)
	}
	for _, sub := range command.Commands {
		addCommonChecks(sub)
	}
}

// variable returns the environment variable that can set a flag, such as OUTBOX_BROKER_URL for --broker-url.
func variable(flag string) cli.ValueSourceChain {
	return cli.EnvVars("OUTBOX_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_")))
}

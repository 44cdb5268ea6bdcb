package cli

import (
	"time"

	"github.com/urfave/cli/v3"
)

func stringFlag(name, value, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Value: value, Usage: usage, Sources: variable(name), Config: cli.StringConfig{TrimSpace: true}}
}

func boolFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, Sources: variable(name), HideDefault: true}
}

func intFlag(name string, value int, usage string) cli.Flag {
	return &cli.IntFlag{Name: name, Value: value, Usage: usage, Sources: variable(name), Config: cli.IntegerConfig{Base: 10}}
}

func durationFlag(name string, value time.Duration, usage string) cli.Flag {
	return &cli.DurationFlag{Name: name, Value: value, Usage: usage, Sources: variable(name)}
}

func jsonFlag() cli.Flag { return boolFlag("json", "print JSON") }

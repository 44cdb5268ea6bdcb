package cli

import (
	"errors"
	"time"

	"github.com/urfave/cli/v3"
)

func stringFlag(name, value, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Value: value, Usage: usage, Sources: variable(name), OnlyOnce: true, Config: cli.StringConfig{TrimSpace: true}}
}

// exactFlag keeps spaces, which can tell one key from another.
func exactFlag(name, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Usage: usage, Sources: variable(name), OnlyOnce: true}
}

func boolFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, Sources: variable(name), HideDefault: true}
}

func intFlag(name string, value int, usage string) cli.Flag {
	return &cli.IntFlag{
		Name: name, Value: value, Usage: usage, Sources: variable(name), Config: cli.IntegerConfig{Base: 10},
		HideDefault: value == 0, Validator: positiveUnlessDefault(value),
	}
}

func durationFlag(name string, value time.Duration, usage string) cli.Flag {
	return &cli.DurationFlag{
		Name: name, Value: value, Usage: usage, Sources: variable(name), HideDefault: value == 0, Validator: positiveUnlessDefault(value),
	}
}

// positiveUnlessDefault refuses a zero, which the library would silently take for its default.
func positiveUnlessDefault[T int | time.Duration](byDefault T) func(T) error {
	return func(value T) error {
		if value <= 0 && value != byDefault {
			return errors.New("it must be more than 0")
		}
		return nil
	}
}

func jsonFlag() cli.Flag { return boolFlag("json", "print JSON") }

func listFlag(name, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Usage: usage, Sources: variable(name), Config: cli.StringConfig{TrimSpace: true}}
}

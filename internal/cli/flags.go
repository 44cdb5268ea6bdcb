package cli

import (
	"errors"
	"strings"
	"time"

	"github.com/docker/go-units"
	"github.com/urfave/cli/v3"
)

// These constructors give every flag its environment variable. Text in back quotes in
// a usage string becomes the name of the flag's value in the help.

// trimmed drops the spaces around a value, which a pasted value or a variable from a file often has.
var trimmed = cli.StringConfig{TrimSpace: true}

func stringFlag(name, value, usage string) cli.Flag {
	return &cli.StringFlag{Name: name, Value: value, Usage: usage, Sources: variable(name), OnlyOnce: true, Config: trimmed}
}

// exactFlag is a string flag that is not trimmed, since two topics or keys may differ only in their spaces.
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
		Name: name, Value: value, Usage: usage, Sources: variable(name),
		HideDefault: value == 0, Validator: positiveUnlessDefault(value),
	}
}

// positiveUnlessDefault refuses a negative value, and a zero unless that is the flag's default. In our packages'
// configs a zero means the default, so a zero that the user typed would otherwise be replaced in silence.
func positiveUnlessDefault[T int | time.Duration](byDefault T) func(T) error {
	return func(value T) error {
		if value <= 0 && value != byDefault {
			return errors.New("it must be more than 0")
		}
		return nil
	}
}

// sizeFlag takes a number of bytes, with or without a unit. The function size reads it.
func sizeFlag(name string, value int64, usage string) cli.Flag {
	return &cli.StringFlag{
		Name: name, Value: units.BytesSize(float64(value)), Usage: usage, Sources: variable(name), Config: trimmed,
		Validator: func(text string) error {
			if bytes, err := units.RAMInBytes(text); err != nil || bytes < 1 || bytes > units.PiB {
				return errors.New("write a size such as 65536, 32MiB or 1GiB")
			}
			return nil
		},
	}
}

func size(command *cli.Command, flag string) int64 {
	bytes, _ := units.RAMInBytes(command.String(flag)) // This cannot fail: sizeFlag's validator has parsed the same text.
	return bytes
}

func jsonFlag() cli.Flag { return boolFlag("json", "print JSON") }

func listFlag(name, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Usage: usage, Sources: variable(name), Config: trimmed}
}

// connectionStrings is the value of a flag that can be repeated. Unlike a list flag, it is not split at commas, which
// a password or a list of hosts may have. In its variable, each string is on a line of its own.
type connectionStrings []string

func (c *connectionStrings) Set(text string) error {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" {
			*c = append(*c, line)
		}
	}
	return nil
}

func (c *connectionStrings) Get() any { return c }

// String shows nothing, since the help would print it.
func (*connectionStrings) String() string { return "" }

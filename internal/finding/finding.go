// Package finding holds the result type of package doctor, for the packages that
// doctor itself imports.
package finding

import (
	"context"
	"fmt"
)

// Level is how much a finding matters.
type Level string

// The levels, from harmless to urgent.
const (
	OK        Level = "ok"
	Unchecked Level = "unchecked"
	Warning   Level = "warning"
	Problem   Level = "problem"
)

// Finding is the result of one check.
type Finding struct {
	Check   string `json:"check"`
	Level   Level  `json:"level"`
	Summary string `json:"summary"`
	// Cure says what to do. Only a finding that is OK has none.
	Cure string `json:"cure,omitempty"`
}

// Check makes the findings of the check with this name.
type Check string

// OK says that all is well.
func (c Check) OK(format string, args ...any) Finding { return c.at(OK, "", format, args) }

// Warn reports a risk.
func (c Check) Warn(cure, format string, args ...any) Finding {
	return c.at(Warning, cure, format, args)
}

// Fail reports something that stops or loses events.
func (c Check) Fail(cure, format string, args ...any) Finding {
	return c.at(Problem, cure, format, args)
}

// Skip reports that the check could not be made.
func (c Check) Skip(cure, format string, args ...any) Finding {
	return c.at(Unchecked, cure, format, args)
}

// OrOK returns the findings, or else one that says that all is well.
func (c Check) OrOK(findings []Finding, format string, args ...any) []Finding {
	if len(findings) > 0 {
		return findings
	}
	return []Finding{c.OK(format, args...)}
}

func (c Check) at(level Level, cure, format string, args []any) Finding {
	return Finding{Check: string(c), Level: level, Summary: fmt.Sprintf(format, args...), Cure: cure}
}

// Of returns what a transport finds about its broker's topics, if it can look.
func Of[Transport any](ctx context.Context, transport Transport, topics []string) []Finding {
	if diagnoser, ok := any(transport).(interface {
		Diagnose(context.Context, []string) []Finding
	}); ok {
		return diagnoser.Diagnose(ctx, topics)
	}
	return nil
}

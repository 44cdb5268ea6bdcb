// Package examine words the doctor's findings.
package examine

import (
	"fmt"

	"github.com/outbox/outbox/doctor/finding"
)

// Check makes the findings of the check with this name.
type Check string

// OK says that all is well.
func (c Check) OK(format string, args ...any) finding.Finding {
	return c.at(finding.OK, "", format, args)
}

// Warn reports a risk.
func (c Check) Warn(cure, format string, args ...any) finding.Finding {
	return c.at(finding.Warning, cure, format, args)
}

// Fail reports something that stops or loses events.
func (c Check) Fail(cure, format string, args ...any) finding.Finding {
	return c.at(finding.Problem, cure, format, args)
}

// Skip reports that the check could not be made.
func (c Check) Skip(cure, format string, args ...any) finding.Finding {
	return c.at(finding.Unchecked, cure, format, args)
}

// OrOK returns the findings, or else one that says that all is well.
func (c Check) OrOK(findings []finding.Finding, format string, args ...any) []finding.Finding {
	if len(findings) > 0 {
		return findings
	}
	return []finding.Finding{c.OK(format, args...)}
}

func (c Check) at(level finding.Level, cure, format string, args []any) finding.Finding {
	return finding.Finding{Check: string(c), Level: level, Summary: fmt.Sprintf(format, args...), Cure: cure}
}

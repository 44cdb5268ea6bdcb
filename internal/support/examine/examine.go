// Package examine builds the findings that package doctor reports.
//
//	const check = examine.Check("kafka")
//	check.Warn("set min.insync.replicas=2", "topic %q has min.insync.replicas=%d", topic, n)
//
// A cure tells the operator what to do about a finding. The format and its arguments make the finding's summary, as in
// [fmt.Sprintf].
package examine

import (
	"fmt"

	"github.com/outbox/outbox/doctor/finding"
)

// Check is the name of one of the doctor's checks. Its methods return findings that carry this name.
type Check string

// OK returns a finding that says that all is well.
func (c Check) OK(format string, args ...any) finding.Finding {
	return c.at(finding.OK, "", format, args)
}

// Warn returns a finding about a risk.
func (c Check) Warn(cure, format string, args ...any) finding.Finding {
	return c.at(finding.Warning, cure, format, args)
}

// Fail returns a finding about something that stops or loses events.
func (c Check) Fail(cure, format string, args ...any) finding.Finding {
	return c.at(finding.Problem, cure, format, args)
}

// Skip returns a finding that says that the check could not be made.
func (c Check) Skip(cure, format string, args ...any) finding.Finding {
	return c.at(finding.Unchecked, cure, format, args)
}

// OrOK returns findings unchanged if there are any, and otherwise a single [Check.OK] finding with this summary.
func (c Check) OrOK(findings []finding.Finding, format string, args ...any) []finding.Finding {
	if len(findings) > 0 {
		return findings
	}
	return []finding.Finding{c.OK(format, args...)}
}

func (c Check) at(level finding.Level, cure, format string, args []any) finding.Finding {
	return finding.Finding{Check: string(c), Level: level, Summary: fmt.Sprintf(format, args...), Cure: cure}
}

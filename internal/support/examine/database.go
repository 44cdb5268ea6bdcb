package examine

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/outbox/outbox/doctor/finding"
)

// This file has what the checks of every kind of database share.

// Step is a check, and the function that makes it.
type Step struct {
	Check Check
	Run   func(context.Context) ([]finding.Finding, error)
}

// Database reports on the schema, given the result of checking it, and stops if that is unusable.
// Otherwise it runs the steps. One that cannot run is reported as unchecked.
func Database(ctx context.Context, version int, schemaErr error, steps []Step) []finding.Finding {
	const schema, cure = Check("schema"), "mend this and run the doctor again"
	if schemaErr != nil {
		return []finding.Finding{schema.Fail(cure+"; `outbox grants` prints the grants that a role needs", "%v", schemaErr)}
	}
	findings := []finding.Finding{schema.OK("version %d", version)}
	for _, step := range steps {
		found, err := step.Run(ctx)
		if err != nil {
			found = []finding.Finding{step.Check.Skip(cure, "%v", err)}
		}
		findings = append(findings, found...)
	}
	return findings
}

// Grants reports which duties a role can do, given what it lacks for each. It cannot know which
// duties the role is meant for, so it fails only if the role can do none. The role is named as in `role "app"`.
func Grants(role string, lacks func(duty string) ([]string, error)) ([]finding.Finding, error) {
	const check, cure = Check("grants"), "run the SQL from `outbox grants` as the tables' owner"
	var able, lacking []string
	for _, duty := range []string{"writer", "relay", "operator", "consumer"} {
		switch missing, err := lacks(duty); {
		case err != nil:
			return nil, err
		case len(missing) == 0:
			able = append(able, duty)
		default:
			lacking = append(lacking, fmt.Sprintf("as %s it lacks %s", duty, Summarize(missing)))
		}
	}
	if len(able) == 0 {
		return []finding.Finding{check.Fail(cure, "%s: %s", role, strings.Join(lacking, "; "))}, nil
	}
	summary := strings.Join(append([]string{role + " can be " + strings.Join(able, ", ")}, lacking...), "; ")
	if !slices.Contains(able, "relay") {
		return []finding.Finding{check.Warn("if a relay uses this role, "+cure, "%s", summary)}, nil
	}
	return []finding.Finding{check.OK("%s", summary)}, nil
}

// Summarize lists the first few items, for a message.
func Summarize(items []string) string {
	const shown = 3
	if len(items) <= shown {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:shown], ", "), len(items)-shown)
}

package sqlstore

import (
	"context"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/support/examine"
)

// Check is one of the doctor's checks of a database.
type Check struct {
	Name examine.Check
	Run  func(context.Context, Conn) ([]finding.Finding, error)
}

// RunChecks checks the schema, and stops if that is unusable. Otherwise it runs each check on a connection.
func (d *Driver) RunChecks(ctx context.Context, checks ...Check) []finding.Finding {
	steps := make([]examine.Step, len(checks))
	for i, check := range checks {
		steps[i] = examine.Step{Check: check.Name, Run: func(ctx context.Context) ([]finding.Finding, error) {
			return read(ctx, d, func(c Conn) ([]finding.Finding, error) { return check.Run(ctx, c) })
		}}
	}
	return examine.Database(ctx, d.migrations.Latest, d.CheckSchema(ctx), steps)
}

// Warnings turns an engine's cautions into a check's findings.
func Warnings(check examine.Check, cautions []Caution) (findings []finding.Finding) {
	for _, caution := range cautions {
		findings = append(findings, check.Warn(caution.Cure, "%s", caution.Summary))
	}
	return findings
}

package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/store"
)

// sharedFinding is one of the doctor's findings, with the tenants that it holds for. Without --schemas it has none.
type sharedFinding struct {
	finding.Finding
	Schemas []string `json:"schemas,omitempty"`
}

// mergeFindings lists a finding once, however many tenants have it, and puts the most urgent first.
func mergeFindings(stores []*store.Store, ofEach [][]finding.Finding) (merged []sharedFinding) {
	positions := map[finding.Finding]int{}
	for i, findings := range ofEach {
		for _, found := range findings {
			if _, isListed := positions[found]; !isListed {
				positions[found] = len(merged)
				merged = append(merged, sharedFinding{Finding: found})
			}
			shared := &merged[positions[found]]
			shared.Schemas = append(shared.Schemas, stores[i].Config().Schema)
		}
	}
	mostUrgentFirst := []finding.Level{finding.Problem, finding.Warning, finding.Unchecked, finding.OK}
	slices.SortStableFunc(merged, func(a, b sharedFinding) int {
		return slices.Index(mostUrgentFirst, a.Level) - slices.Index(mostUrgentFirst, b.Level)
	})
	return merged
}

// tenantsLabel names a few tenants, to go after a check's name.
func tenantsLabel(schemas []string) string {
	const shown = 3
	switch {
	case len(schemas) == 0:
		return ""
	case len(schemas) <= shown:
		return " (" + strings.Join(schemas, ", ") + ")"
	}
	return fmt.Sprintf(" (%s and %d more)", strings.Join(schemas[:shown], ", "), len(schemas)-shown)
}

package finding_test

import (
	"encoding/json"
	"os"

	"github.com/outbox/outbox/doctor/finding"
)

// The JSON form is what `outbox doctor --json` prints.
func ExampleFinding() {
	found := finding.Finding{Check: "nats", Level: finding.Warning, Summary: "one replica", Cure: "use three"}
	if err := json.NewEncoder(os.Stdout).Encode(found); err != nil {
		panic(err)
	}
	// Output: {"check":"nats","level":"warning","summary":"one replica","cure":"use three"}
}

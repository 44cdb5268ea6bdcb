package history

import (
	"errors"
	"fmt"
	"strings"
)

// Verdict is what [Check] found. Duplicates counts deliveries, and the other numbers count events.
type Verdict struct {
	Committed int `json:"committed"`
	Delivered int `json:"delivered"`
	// Duplicates counts the deliveries after an event's first.
	Duplicates int `json:"duplicates"`
	// Lost events were committed and never delivered.
	Lost int `json:"lost"`
	// Phantom events were delivered although they were rolled back or never enqueued.
	Phantom int `json:"phantom"`
	// Reordered events first arrived before an earlier one of their key.
	Reordered int `json:"reordered"`
	// Corrupt events arrived with a changed key, body or headers, or with a sequence number that
	// differs between copies or is not above that of their key's previous event.
	Corrupt int `json:"corrupt"`
	// Violations holds the first few violations of each kind. It is empty if every promise was kept.
	Violations []Violation `json:"-"`
}

// Violation is one broken promise, with the records that show it.
type Violation struct {
	Problem string
	Key     Key
	Records []Record
}

// Err returns nil if every promise was kept, and otherwise the counts and the violations.
func (v Verdict) Err() error {
	if len(v.Violations) == 0 {
		return nil
	}
	var text strings.Builder
	fmt.Fprintf(&text, "of %d committed events: %d lost, %d phantom, %d reordered, %d corrupt, %d duplicates",
		v.Committed, v.Lost, v.Phantom, v.Reordered, v.Corrupt, v.Duplicates)
	for _, violation := range v.Violations {
		fmt.Fprintf(&text, "\n%s, key %s:", violation.Problem, violation.Key)
		for _, record := range violation.Records {
			fmt.Fprint(&text, "\n  ", record)
		}
	}
	return errors.New(text.String())
}

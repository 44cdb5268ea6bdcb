// Package finding holds the results of package doctor. It is a package of its own so
// that a transport can report on its broker without linking a database driver.
package finding

// Level is how much a finding matters.
type Level string

// The levels, from harmless to urgent.
const (
	// OK means that the check passed.
	OK Level = "ok"
	// Unchecked means that the check could not be made, not that it passed.
	Unchecked Level = "unchecked"
	// Warning is a risk, or a cause of delay.
	Warning Level = "warning"
	// Problem is something that stops events or loses them.
	Problem Level = "problem"
)

// Finding is the result of one check.
type Finding struct {
	// Check is the name of the check, such as "grants".
	Check string `json:"check"`
	Level Level  `json:"level"`
	// Summary says what the check found.
	Summary string `json:"summary"`
	// Cure says what to do. Only a finding that is OK has none.
	Cure string `json:"cure,omitempty"`
}

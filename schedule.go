package outbox

import "time"

// MaxScheduleNameBytes bounds [Schedule.Name].
const MaxScheduleNameBytes = 1024

// Schedule keeps an enqueued event back until it is due, by the database's clock. The event then takes its place
// among the events of its topic and aggregate id, and holds none of them up before. Set At or After, not both.
// A time that has passed, or a Name alone, makes the event due at once.
type Schedule struct {
	At time.Time
	// After counts from the statement that enqueues the event.
	After time.Duration
	// Name lets a later transaction cancel the event, or replace it by enqueueing another with the same name. It is
	// optional. Names are shared by the whole outbox, so include the aggregate, as in "payment-deadline:42".
	Name string
}

// IsZero reports whether no field is set, as in an event that is published without waiting.
func (s Schedule) IsZero() bool { return s.At.IsZero() && s.After == 0 && s.Name == "" }

// validate returns an [*InvalidEventError] if no store would accept the schedule.
func (s Schedule) validate() error {
	const lastYear = 9998 // The table refuses the last day of 9999, which in some time zones has five digits.
	switch year := s.At.UTC().Year(); {
	case !s.At.IsZero() && s.After != 0:
		return &InvalidEventError{"Schedule", "has both At and After; keep one"}
	case year < 1 || year > lastYear:
		return &InvalidEventError{"Schedule.At", "must be in the years 1 to 9998; was it given in milliseconds?"}
	}
	if problem := textProblem(s.Name, MaxScheduleNameBytes); problem != "" {
		return &InvalidEventError{"Schedule.Name", problem}
	}
	return nil
}

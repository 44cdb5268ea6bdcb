package console

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/store"
)

// A page's address holds all that it shows, so that it can be shared. This file reads the parameters that select events.

// selector is such a parameter, with its name for people.
type selector struct{ parameter, label string }

var selectors = []selector{
	{"consumer", "Consumer"}, {"topic", "Topic"}, {"type", "Type"}, {"aggregate", "Aggregate"}, {"name", "Name"},
	{"error", "Error"}, {"since", "From"}, {"until", "Before"}, {"status", "Status"}, {"id", "Event"},
}

// selection is some events in one database.
type selection struct {
	filter store.Filter
	status store.EventStatus
	// database is the outbox's, or one of the consumers' own.
	database *watcher
	// parameters are those that made the selection.
	parameters url.Values
}

// fieldLayout is how a field of the type datetime-local has a time. The console's are in UTC.
const fieldLayout = "2006-01-02T15:04:05"

func (v *visit) selection() (s selection, err error) {
	q := v.query
	s = selection{status: store.EventStatus(q.Get("status")), parameters: url.Values{}, filter: store.Filter{
		Consumer: q.Get("consumer"), Topic: q.Get("topic"), Type: q.Get("type"), AggregateID: q.Get("aggregate"),
		ScheduleName: q.Get("name"), LastError: q.Get("error"),
	}}
	for _, selector := range append(selectors, selector{parameter: "in"}) {
		if q.Get(selector.parameter) != "" {
			s.parameters[selector.parameter] = q[selector.parameter]
		}
	}
	place, placeErr := strconv.Atoi(cmp.Or(q.Get("in"), "0"))
	if placeErr != nil || place < 0 || place > len(v.inboxes) || place > 0 && s.filter.Consumer == "" {
		return s, badRequest("The address names a database that this console does not have", "Start from the overview.")
	}
	s.database = v.places()[place]
	for _, text := range s.parameters["id"] {
		id, err := uuid.Parse(strings.TrimSpace(text))
		if err != nil {
			return s, badRequest("An event's id is a UUID", "To find the events of an order or a user, search by aggregate.")
		}
		s.filter.IDs = append(s.filter.IDs, id)
	}
	var sinceErr, untilErr error
	s.filter.Since, sinceErr = parseTime(q.Get("since"))
	s.filter.Until, untilErr = parseTime(q.Get("until"))
	switch {
	case sinceErr != nil || untilErr != nil:
		return s, badRequest("A time cannot be read", "Pick it in the field, or write it in UTC as 2026-01-31T09:00.")
	case !s.filter.Until.IsZero() && !s.filter.Since.Before(s.filter.Until):
		return s, badRequest("The range of times is empty", "Its start must be before its end.")
	case s.status != "" && !slices.Contains(statuses, s.status):
		return s, badRequest("There is no such status", "Pick one from the list.")
	}
	return s, nil
}

var statuses = []store.EventStatus{store.Pending, store.Dead, store.Published, store.Discarded, store.Replayed, store.Scheduled}

// parseTime returns the zero time for no text. It refuses the year 1, which a filter would take for no limit.
func parseTime(text string) (time.Time, error) {
	if text == "" {
		return time.Time{}, nil
	}
	for _, layout := range []string{fieldLayout, "2006-01-02T15:04", time.DateOnly, time.RFC3339} {
		if at, err := time.Parse(layout, text); err == nil && at.Year() > 1 {
			return at, nil
		}
	}
	return time.Time{}, errors.New("it is not a time")
}

// term is one condition of a selection, in words.
type term struct{ Label, Value string }

func (v *visit) terms(s selection) (terms []term) {
	if s.database != nil && s.database != v.watcher {
		terms = append(terms, term{"Where", v.placeName(slices.Index(v.places(), s.database))})
	}
	for _, selector := range selectors {
		values := s.parameters[selector.parameter]
		switch {
		case len(values) == 0:
		case len(values) > 1 && selector.parameter == "id":
			terms = append(terms, term{"Events", fmt.Sprint(len(values), " selected")})
		case selector.parameter == "consumer" && values[0] == store.AnyConsumer:
			terms = append(terms, term{selector.label, "any"})
		default:
			terms = append(terms, term{selector.label, values[0]})
		}
	}
	return terms
}

// form is the values of a search form's fields.
type form struct {
	Values       url.Values
	Since, Until string
	Statuses     []store.EventStatus
	// Mistake is shown above the form, if there is one.
	Mistake *trouble
}

// formOf returns the form that shows a selection, or the mistake that was made in it.
func formOf(s selection, mistake error) form {
	f := form{Values: s.parameters, Statuses: statuses}
	if shown, isMistake := errors.AsType[trouble](mistake); isMistake {
		f.Mistake = &shown
	}
	if !s.filter.Since.IsZero() {
		f.Since = s.filter.Since.UTC().Format(fieldLayout)
	}
	if !s.filter.Until.IsZero() {
		f.Until = s.filter.Until.UTC().Format(fieldLayout)
	}
	return f
}

// tidied returns a form's parameters without the empty ones, and without spaces around what was typed or pasted. It returns
// false for an address that has no empty parameter, since that comes from a link, whose text is exact.
func tidied(query url.Values) (_ url.Values, isFromForm bool) {
	tidy := url.Values{}
	for name, values := range query {
		if text := strings.TrimSpace(values[0]); text != "" {
			tidy.Set(name, text)
		}
		isFromForm = isFromForm || values[0] == ""
	}
	return tidy, isFromForm
}

package console

// How an action is taken.
//
// A button leads to the page "confirm", which counts the events and notes the database's time. Its form posts to "act", with the
// selection and that time in the address, since a form would change the line breaks in an error's text. The action leaves alone
// whatever has come since that time, so it never reaches more than was counted.

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/store"
)

// action is a change that an operator can make.
type action struct {
	// Name is its value of the parameter "do". Verb, Noun and Done make its sentences.
	Name, Verb, Noun, Done string
	Consequence            string
	// IsFinal is set if it cannot be undone from here.
	IsFinal bool

	// nextPage is where the browser goes afterwards.
	nextPage     string
	count, apply func(*store.Store, context.Context, selection) (int64, error)
	// bound keeps a selection from matching what comes after a time.
	bound func(*selection, time.Time)
}

var (
	retry = action{
		Name: "retry", Verb: "Retry", Noun: "dead letter", Done: "retried", nextPage: "dead",
		Consequence: "Each is tried again with no attempts used, before the events that are held behind it.",
		count:       byFilter((*store.Store).CountDead),
		apply:       byFilter((*store.Store).RetryDead), bound: boundByDeath,
	}
	discard = action{
		Name: "discard", Verb: "Discard", Noun: "dead letter", Done: "discarded", nextPage: "dead", IsFinal: true,
		Consequence: "They are given up, and the events that are held behind them go on without them.",
		count:       byFilter((*store.Store).CountDead),
		apply:       byFilter((*store.Store).DiscardDead), bound: boundByDeath,
	}
	cancelScheduled = action{
		Name: "cancel", Verb: "Cancel", Noun: "scheduled event", Done: "cancelled", nextPage: "scheduled", IsFinal: true,
		Consequence: "They are removed, and are not kept in history.",
		count:       byFilter((*store.Store).CountScheduled),
		apply:       byFilter((*store.Store).CancelScheduled), bound: boundByEnqueue,
	}
	replay = action{
		Name: "replay", Verb: "Replay", Noun: "event", Done: "queued to be sent again", nextPage: "events",
		Consequence: "Every consumer of their topics gets them again, with the same ids. An inbox drops those that it has seen.",
		count:       replaying(true), apply: replaying(false), bound: boundByFinish,
	}

	actions = map[string]action{
		retry.Name: retry, discard.Name: discard, cancelScheduled.Name: cancelScheduled, replay.Name: replay,
	}
)

func byFilter(
	method func(*store.Store, context.Context, store.Filter) (int64, error),
) func(*store.Store, context.Context, selection) (int64, error) {
	return func(events *store.Store, ctx context.Context, s selection) (int64, error) {
		return method(events, ctx, s.filter)
	}
}

func replaying(isDryRun bool) func(*store.Store, context.Context, selection) (int64, error) {
	return func(events *store.Store, ctx context.Context, s selection) (int64, error) {
		options := store.ReplayOptions{Filter: s.filter, Discarded: s.status == store.Discarded, DryRun: isDryRun}
		result, err := events.Replay(ctx, options)
		if isDryRun {
			return int64(result.Matched), err
		}
		return int64(result.Queued), err
	}
}

// boundByDeath makes an exception for one event that is known not to be dead, but failing, or discarded by a consumer.
func boundByDeath(s *selection, at time.Time) {
	if len(s.filter.IDs) != 1 || s.status == "" || s.status == store.Dead {
		boundByFinish(s, at)
	}
}

func boundByFinish(s *selection, at time.Time) { s.filter.FinishedAsOf = at }

func boundByEnqueue(s *selection, at time.Time) { s.filter.Until = at }

// requestedAction reads the action and the selection from the address.
func (v *visit) requestedAction() (action, selection, error) {
	a, isKnown := actions[v.query.Get("do")]
	s, err := v.selection()
	s.filter.All = true // The visitor confirms a count, also for a selection of everything.
	f := s.filter
	switch hasRange := !f.Since.IsZero() || f.AggregateID != "" || f.IDs != nil; {
	case err != nil:
	case !isKnown:
		err = badRequest("There is no such action", "Start from the overview.")
	case v.query.Has("ticked") && f.IDs == nil: // It would otherwise select all.
		err = badRequest("Nothing is selected", "Go back, and tick at least one row.")
	case a.Name == replay.Name && !hasRange:
		err = badRequest("A replay needs a range", "Go back, and give a start or an aggregate.")
	case a.Name != replay.Name && (!f.Since.IsZero() || !f.Until.IsZero()):
		// Lists go by the time of death or of delivery, and these actions by that of enqueue.
		err = badRequest("This action takes no range of times", "Go back, and tick the rows.")
	}
	return a, s, err
}

type confirmPage struct {
	Action action
	Count  int64
	Terms  []term
	// Refusal is why the action cannot be taken now.
	Refusal        string
	Link, BackLink string
}

func (v *visit) confirm(ctx context.Context) error {
	if tidy, isFromForm := tidied(v.query); isFromForm && !v.query.Has("ticked") {
		return v.redirect(v.link("confirm", tidy))
	}
	a, s, err := v.requestedAction()
	if err != nil {
		return err
	}
	now, err := driver.Of(s.database.store).Now(ctx)
	if err != nil {
		return err
	}
	a.bound(&s, now)
	body := confirmPage{
		Action: a, Terms: v.terms(s), BackLink: v.pageAfter(a, s),
		Link: v.link(actPage, s.parameters, "do", a.Name, "as_of", strconv.FormatInt(now.UnixMicro(), 10)),
	}
	if a.Name == replay.Name && s.filter.IDs == nil {
		body.BackLink = v.link("replay", s.parameters)
	}
	if body.Count, err = a.count(s.database.store, ctx, s); err != nil {
		body.Refusal = errorText(err)
	}
	return render(v, view{template: "confirm", title: a.Verb}, body)
}

func (v *visit) act(ctx context.Context) error {
	a, s, err := v.requestedAction()
	if err != nil {
		return err
	}
	asOf, err := strconv.ParseInt(v.query.Get("as_of"), 10, 64)
	if err != nil || asOf <= 0 {
		return badRequest("The action was not confirmed", "Go back, and use its button.")
	}
	a.bound(&s, time.UnixMicro(asOf))

	// An action can take minutes, so its start is logged too, in case the process does not see its end.
	logger := v.config.Logger.With("actor", v.access.Actor, "address", v.request.RemoteAddr, "action", a.Name,
		"selection", with(s.parameters, "tenant", v.tenant).Encode())
	logger.InfoContext(ctx, "outbox: a console action begins")
	count, err := a.apply(s.database.store, ctx, s)
	s.database.snapshots.expire()
	if err != nil {
		logger.ErrorContext(ctx, "outbox: a console action failed", "events", count, "cause", err)
		return trouble{http.StatusServiceUnavailable, "The action stopped after " + counted(count, a.Noun),
			"What was done stays done. Mend the cause, and start it again. The cause: " + errorText(err)}
	}
	logger.InfoContext(ctx, "outbox: a console action is done", "events", count)
	return v.redirect(v.pageAfter(a, s, "done", a.Name, "count", strconv.FormatInt(count, 10)))
}

// pageAfter is the event's own page if the action is on just one that will still exist, so that its fate can be watched.
func (v *visit) pageAfter(a action, s selection, pairs ...string) string {
	if len(s.filter.IDs) == 1 && a.Name != cancelScheduled.Name {
		return v.link("event", with(nil, pairs...), "id", s.filter.IDs[0].String())
	}
	return v.link(a.nextPage, nil, pairs...)
}

// notice words what the address says has just been done. Only a known action and a number can get into it.
func (v *visit) notice() string {
	a, isKnown := actions[v.query.Get("done")]
	count, err := strconv.ParseInt(v.query.Get("count"), 10, 64)
	if !isKnown || err != nil || count < 0 {
		return ""
	}
	return counted(count, a.Noun) + " " + a.Done + "."
}

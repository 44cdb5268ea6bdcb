package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/outbox/outbox/internal/paging"
	"github.com/outbox/outbox/store"
)

// This file has the pages that list events: the search, one group of dead letters, and the scheduled events.

type listPage struct {
	Form  form
	Terms []term
	Rows  []eventRow
	// FirstLink and NextLink are empty on the first page and on the last.
	FirstLink, NextLink string
	// SearchedTo is set if the search stopped early, and how far it got.
	SearchedTo time.Time
	// Picks are the buttons for the rows that are ticked, and WholeList those for all that match.
	Picks     []action
	WholeList []button
	// Owner has the parameters that say whose rows they are.
	Owner url.Values
}

type eventRow struct {
	paging.Event
	Link, AggregateLink string
}

// button leads to an action's confirmation.
type button struct {
	action
	Link string
}

// buttons returns none for a visitor who may not act.
func (v *visit) buttons(parameters url.Values, actions ...action) (buttons []button) {
	for _, a := range actions {
		if v.access.MayAct {
			buttons = append(buttons, button{a, v.link("confirm", parameters, "do", a.Name)})
		}
	}
	return buttons
}

// find is the search box on every page, which takes an event's id or an aggregate's.
func (v *visit) find(ctx context.Context) error {
	text := strings.TrimSpace(v.query.Get("q"))
	if text == "" {
		return v.redirect(v.link("events", nil))
	}
	id, err := uuid.Parse(text)
	if err != nil {
		return v.redirect(v.aggregateLink(text))
	}
	filter := store.Filter{AggregateID: text} // An aggregate's id is often a UUID too.
	ofAggregate, err := v.watcher.store.Events(ctx, store.Query{Filter: filter, Limit: 1})
	if err != nil {
		return err
	}
	upcoming, err := paging.Read(ctx, v.watcher.store, paging.Query{Filter: filter, Status: store.Scheduled})
	switch {
	case err != nil:
		return err
	case len(ofAggregate)+len(upcoming.Events) > 0:
		return v.redirect(v.aggregateLink(text))
	}
	return v.redirect(v.eventLink(id))
}

func (v *visit) events(ctx context.Context) error {
	return v.list(ctx, "events", view{template: "events", title: "Events"}, "")
}

func (v *visit) deadLetters(ctx context.Context) error {
	return v.list(ctx, "letters", view{template: "letters", title: "Dead letters"}, store.Dead, retry, discard)
}

func (v *visit) scheduled(ctx context.Context) error {
	return v.list(ctx, "scheduled", view{template: "scheduled", title: "Scheduled events"}, store.Scheduled, cancelScheduled)
}

// list shows a page of the events that the address selects. If a status is given, the address cannot change it.
func (v *visit) list(ctx context.Context, page string, shown view, status store.EventStatus, actions ...action) error {
	if tidy, isFromForm := tidied(v.query); isFromForm {
		return v.redirect(v.link(page, tidy))
	}
	s, mistake := v.selection()
	body := listPage{Form: formOf(s, mistake), Terms: v.terms(s)}
	if mistake != nil {
		shown.status = http.StatusBadRequest
		return render(v, shown, body)
	}
	after := v.query.Get("after")
	query := paging.Query{Filter: s.filter, Status: cmp.Or(status, s.status), After: after}
	found, err := paging.Read(ctx, s.database.store, query)
	if errors.Is(err, paging.ErrBookmark) {
		return badRequest("The address has a position that is not from this search", "Start again from the first page.")
	} else if err != nil {
		return err
	}
	for _, event := range found.Events {
		body.Rows = append(body.Rows, eventRow{event, v.eventLink(event.ID), v.aggregateLink(event.AggregateID)})
	}
	if body.SearchedTo = found.SearchedTo; found.Next != "" {
		body.NextLink = v.link(page, s.parameters, "after", found.Next)
	}
	if after != "" {
		body.FirstLink = v.link(page, s.parameters)
	}
	if v.access.MayAct && len(body.Rows) > 0 {
		body.Picks, body.WholeList = actions, v.buttons(s.parameters, actions...)
	}
	body.Owner = with(nil, "consumer", s.filter.Consumer, "in", v.query.Get("in"), "tenant", v.tenant)
	return render(v, shown, body)
}

func (v *visit) replayForm(context.Context) error {
	s, mistake := v.selection()
	return render(v, view{template: "replay", title: "Replay"}, formOf(s, mistake))
}

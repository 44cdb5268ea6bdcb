package console

import (
	"context"
	"net/url"
	"slices"
	"sync"

	"github.com/outbox/outbox/store"
)

type deadPage struct {
	Form form
	// Owners has the relays, and then the consumers of each database, if they have dead letters or cannot be read.
	Owners []deadOwner
}

type deadOwner struct {
	AreConsumers bool
	// Place names their database, unless it is the outbox's.
	Place  string
	Groups []deadGroup
	// Count adds up the groups. IsPartial is set if there may be more groups than are shown.
	Count     int64
	IsPartial bool
	Buttons   []button
	Error     string
}

type deadGroup struct {
	store.DeadGroup
	Link    string
	Buttons []button
}

// deadGroups shows all dead letters by their errors.
func (v *visit) deadGroups(ctx context.Context) error {
	if tidy, isFromForm := tidied(v.query); isFromForm {
		return v.redirect(v.link("dead", tidy))
	}
	narrowing := with(nil, "topic", v.query.Get("topic"), "type", v.query.Get("type"))
	owners := make([]deadOwner, 1+len(v.places()))
	var reading sync.WaitGroup
	for place := range v.places() {
		reading.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, inboxTimeout)
			defer cancel()
			var err error
			if owners[1+place], err = v.readDeadOwner(ctx, place, store.AnyConsumer, narrowing); err != nil {
				owners[1+place].Error = errorText(err)
			}
		})
	}
	var err error
	owners[0], err = v.readDeadOwner(ctx, 0, "", narrowing)
	if reading.Wait(); err != nil {
		return err
	}
	owners = slices.DeleteFunc(owners, func(o deadOwner) bool { return o.Count == 0 && o.Error == "" })
	return render(v, view{template: "dead", title: "Dead letters"}, deadPage{form{Values: narrowing}, owners})
}

// readDeadOwner reads the relays' groups, or with a consumer those in a place's inboxes.
func (v *visit) readDeadOwner(ctx context.Context, place int, consumer string, narrowing url.Values) (deadOwner, error) {
	filter := store.Filter{Consumer: consumer, Topic: narrowing.Get("topic"), Type: narrowing.Get("type")}
	groups, err := v.places()[place].store.DeadGroups(ctx, filter)
	all := with(narrowing, "consumer", consumer, "in", placeParameter(place))
	owner := deadOwner{
		AreConsumers: consumer != "", IsPartial: len(groups) == store.MaxDeadGroups, Buttons: v.buttons(all, retry, discard),
	}
	if place > 0 {
		owner.Place = v.placeName(place)
	}
	for _, group := range groups {
		its := with(all, "consumer", group.Consumer, "topic", group.Topic, "error", group.LastError)
		row := deadGroup{DeadGroup: group, Link: v.link("letters", its)}
		if group.LastError != "" { // Without an error to select by, the buttons would reach the topic's other groups too.
			row.Buttons = v.buttons(its, retry, discard)
		}
		owner.Groups, owner.Count = append(owner.Groups, row), owner.Count+group.Count
	}
	return owner, err
}

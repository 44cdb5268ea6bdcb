package console

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/outbox/outbox/doctor/finding"
	"github.com/outbox/outbox/internal/health"
	"github.com/outbox/outbox/internal/support/examine"
	"github.com/outbox/outbox/store"
)

// mostRows is how many topics or tenants a page lists, with the troubled ones first.
const mostRows = 100

type overviewPage struct {
	// At is when the figures were read, or zero if they have never been. IsStale is set if they are too old to trust.
	At      time.Time
	IsStale bool
	// Outage is why they cannot be read now.
	Outage string

	Verdict verdict
	// Findings need attention, most urgent first, and Passed are the others.
	Findings, Passed []finding.Finding

	Pending, Dead, Scheduled int64
	PerSecond, LagSeconds    float64
	Charts                   charts
	ChartSeconds             float64
	DeadLink, ScheduledLink  string

	Topics     []topicRow
	MoreTopics int64
	Consumers  []consumerRow
	Relays     []store.RelayStatus
	IsDebezium bool
}

// verdict answers whether anything is wrong.
type verdict struct {
	Level finding.Level
	Text  string
}

type topicRow struct {
	store.TopicStatus
	Charts         charts
	Link, DeadLink string
}

type consumerRow struct {
	store.SubscriptionStatus
	State                             health.State
	Dead, Waiting                     int64
	DeadLink, WaitingLink, InHandLink string
}

func (v *visit) overview(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, brief)
	defer cancel()
	readings := v.readPlaces(ctx)
	own, checks := readings[0], v.watcher.checks.peek()
	body := overviewPage{At: own.at, IsStale: !own.isRecent() || own.err != nil}
	if own.err != nil {
		body.Outage = errorText(own.err)
		v.watcher.checks.expire() // What the doctor finds during an outage must not outlast it.
	}
	shown := view{template: "overview", title: "Overview", isLive: true}
	if own.at.IsZero() {
		return render(v, shown, body)
	}
	var findings []finding.Finding
	if checks.isRecent() {
		findings = slices.Clone(checks.value)
	}
	for place, r := range readings {
		if place > 0 && (r.err != nil || !r.isRecent()) {
			findings = append(findings, unreadInbox(v.placeName(place), r.err))
			continue
		}
		for _, f := range r.value.findings {
			if place > 0 && f.Cure != "" {
				f.Cure += "; for the command, --database-url is that of " + v.placeName(place)
			}
			findings = append(findings, f)
		}
		body.Consumers = append(body.Consumers, v.consumerRows(place, r.value.Status)...)
		body.Dead += r.value.deadLetters()
	}
	body.judge(findings, checks.isRecent())
	v.describeOutbox(&body, own.value)
	return render(v, shown, body)
}

// readPlaces returns the latest snapshot of each database. Place 0 is the outbox's own, and the others are consumers'.
func (v *visit) readPlaces(ctx context.Context) (readings []reading[snapshot]) {
	for _, place := range v.places() {
		place.snapshots.refresh() // All reads are started before any is waited for.
	}
	for _, place := range v.places() {
		readings = append(readings, place.snapshots.get(ctx))
	}
	return readings
}

func unreadInbox(name string, err error) finding.Finding {
	const check = examine.Check("inboxes")
	if err == nil {
		return check.Skip("wait a moment", "still reading %s", name)
	}
	return check.Fail("check that database and its URL", "cannot read %s: %s", name, errorText(err))
}

var mostUrgentFirst = []finding.Level{finding.Problem, finding.Warning, finding.Unchecked, finding.OK}

func byUrgency(a, b finding.Level) int {
	return slices.Index(mostUrgentFirst, a) - slices.Index(mostUrgentFirst, b)
}

// judge divides findings into Findings and Passed, and gives the Verdict.
func (p *overviewPage) judge(findings []finding.Finding, areComplete bool) {
	slices.SortStableFunc(findings, func(a, b finding.Finding) int { return byUrgency(a.Level, b.Level) })
	counts := map[finding.Level]int64{}
	for _, f := range findings {
		counts[f.Level]++
		if f.Level != finding.OK {
			p.Findings = append(p.Findings, f)
			continue
		}
		// What is fine in the outbox's database has not passed if the same check found trouble in a consumer's.
		// Other checks have a finding for each thing examined, such as each broker, and those that are fine stay listed.
		// OK sorts last, so p.Findings is complete by now.
		hasFailed := slices.ContainsFunc(p.Findings, func(trouble finding.Finding) bool { return trouble.Check == f.Check })
		if !hasFailed || !isFromSnapshot(f) {
			p.Passed = append(p.Passed, f)
		}
	}
	switch problems, warnings := counts[finding.Problem], counts[finding.Warning]; {
	case problems > 0 && warnings > 0:
		p.Verdict = verdict{finding.Problem, fmt.Sprint(counted(problems, "problem"), " and ", counted(warnings, "warning"))}
	case problems > 0:
		p.Verdict = verdict{finding.Problem, counted(problems, "problem")}
	case warnings > 0:
		p.Verdict = verdict{finding.Warning, counted(warnings, "warning")}
	case !areComplete:
		p.Verdict = verdict{finding.Unchecked, "Events are flowing; checking the settings…"}
	case counts[finding.Unchecked] > 0:
		p.Verdict = verdict{finding.OK, "Nothing is known to be wrong"}
	default:
		p.Verdict = verdict{finding.OK, "All is well"}
	}
}

func (v *visit) describeOutbox(body *overviewPage, s snapshot) {
	latest := s.samples[len(s.samples)-1]
	total := latest.total()
	body.Pending, body.PerSecond, body.LagSeconds = int64(total.pending), total.perSecond, total.lagSeconds
	body.Charts, body.ChartSeconds = newCharts(s.samples, sample.total), latest.at.Sub(s.samples[0].at).Seconds()
	body.Scheduled, body.Relays, body.IsDebezium = s.Scheduled.Waiting, s.Relays, s.Debezium
	body.DeadLink, body.ScheduledLink = v.link("dead", nil), v.link("scheduled", nil)

	topics := slices.Clone(s.Topics)
	if len(topics) > mostRows { // A short list stays in the order of the names, so that its rows do not jump about.
		need := func(t store.TopicStatus) int64 {
			if t.PausedBecause != "" {
				return math.MaxInt64 // Nothing of a paused topic moves.
			}
			return t.Dead + t.HeldKeys
		}
		slices.SortStableFunc(topics, func(a, b store.TopicStatus) int {
			return cmp.Or(cmp.Compare(need(b), need(a)), cmp.Compare(b.Pending, a.Pending))
		})
		topics, body.MoreTopics = topics[:mostRows], int64(len(topics)-mostRows)
	}
	for _, topic := range topics {
		body.Topics = append(body.Topics, topicRow{
			TopicStatus: topic, Charts: newCharts(s.samples, func(s sample) figures { return s.topics[topic.Topic] }),
			Link: v.link("events", nil, "topic", topic.Topic), DeadLink: v.link("dead", nil, "topic", topic.Topic),
		})
	}
}

// consumerRows also lists a consumer that has parked messages, but does not report its progress.
func (v *visit) consumerRows(place int, status store.Status) (rows []consumerRow) {
	for _, s := range status.Subscriptions {
		row := consumerRow{SubscriptionStatus: s, State: health.Judge(s, v.config.Doctor.OldAfter)}
		if s.Oldest != nil {
			row.InHandLink = v.eventLink(s.Oldest.ID)
		}
		rows = append(rows, row)
	}
	for _, parked := range status.Consumers {
		i := slices.IndexFunc(rows, func(r consumerRow) bool { return r.Consumer == parked.Consumer && r.Topic == parked.Topic })
		if i < 0 {
			i = len(rows)
			rows = append(rows, consumerRow{
				SubscriptionStatus: store.SubscriptionStatus{Consumer: parked.Consumer, Topic: parked.Topic}, State: "unknown",
			})
		}
		its := []string{"consumer", parked.Consumer, "topic", parked.Topic, "in", placeParameter(place)}
		rows[i].Dead, rows[i].DeadLink = parked.Dead, v.link("letters", nil, its...)
		rows[i].Waiting = parked.Waiting
		rows[i].WaitingLink = v.link("events", nil, append(its, "status", string(store.Pending))...)
	}
	return rows
}

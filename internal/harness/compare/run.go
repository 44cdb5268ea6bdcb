package compare

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox/outbox/conformance/history"
	"github.com/outbox/outbox/conformance/target"
	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/harness/rig"
	"github.com/outbox/outbox/internal/support/retry"
)

// runner performs one run on one broker. A run has two phases, each on a new rig: a test bed with a
// scratch outbox and topics of its own. The first phase measures speed, with no faults. The second
// writes at a steady rate through a proxy that injects network faults, and measures recovery from them.
type runner struct {
	Config
	broker Candidate
	// result holds the broker's figures over all its runs. The runner sets only its Durability.
	result *Result
	// beginStep reports progress.
	beginStep func(what string)

	// run collects the figures.
	run Run
	// fellBehind is set if the first phase could not write and consume at the workload's rate.
	fellBehind bool
	// cleanupErr names the schemas and topics that could not be removed.
	cleanupErr error

	// The fields below belong to the current phase. relayNames[i] is the name of relays[i].
	rig        *rig.Rig
	relays     []rig.Relay
	relayNames []string
	consumer   *rig.Consumer
}

// perform runs both phases. Its error is a broken guarantee, or the reason why a phase did not finish.
func (r *runner) perform(ctx context.Context) (err error) {
	if r.run.WithoutFaults, err = r.runPhase(ctx, true, r.measureSpeed); err != nil {
		return err
	}
	r.run.Finished = true
	if len(r.Workload.Faults) == 0 {
		return nil
	}
	if r.fellBehind {
		return fmt.Errorf("it cannot keep up with %d events a second, so it would not recover from a fault; "+
			"lower --rate, or pass --faults none", r.Workload.Rate)
	}
	r.run.UnderFaults, err = r.runPhase(ctx, false, r.measureRecovery)
	return err
}

// runPhase opens a rig, calls measure, and then checks the recorded writes and deliveries for
// broken guarantees, even if measure has failed. If direct is set, connections bypass the proxy.
func (r *runner) runPhase(ctx context.Context, direct bool, measure func(context.Context) error) (_ history.Verdict, err error) {
	r.relays, r.relayNames, r.consumer = nil, nil, nil
	r.rig, err = rig.Open(ctx, rig.Config{
		Database: r.Database, Broker: r.broker.Broker, Patience: r.Patience, Direct: direct,
		Topics: r.Workload.Topics, Keys: r.Workload.Keys, Writers: r.Workload.Writers,
		Relay: forwarder.Config{PublishTimeout: forwarder.DefaultPublishTimeout},
	})
	if err != nil {
		return history.Verdict{}, err
	}
	defer func() { r.cleanupErr = errors.Join(r.cleanupErr, r.rig.Close()) }()
	measureErr := measure(ctx)
	if len(r.relays) == 0 {
		return history.Verdict{}, measureErr
	}
	if r.consumer == nil {
		r.rig.StartConsumer()
	}
	verdict, unfinished := r.rig.Finish(ctx, r.relays, history.Options{AllowDuplicates: true})
	if unfinished == nil {
		return verdict, errors.Join(verdict.Err(), measureErr)
	}
	// The rig gave up waiting for delivery, so the events that have not arrived may only be late. They do not count as lost.
	r.run.Undelivered = verdict.Lost
	verdict.Lost = 0
	if isBroken(verdict) {
		return verdict, errors.Join(verdict.Err(), measureErr, unfinished)
	}
	return verdict, errors.Join(measureErr, unfinished)
}

func (r *runner) readDurability(ctx context.Context) target.Durability {
	found, err := r.broker.Durability(ctx, r.rig.TopicNames[0])
	if err != nil {
		return target.Durability{Promise: unknownPromise, Settings: "its settings could not be read: " + retry.Reason(err)}
	}
	return found
}

// fillUpRelays starts relays until as many are running as the workload asks for.
func (r *runner) fillUpRelays() error {
	for len(r.relays) < r.Workload.Relays {
		name := fmt.Sprint("relay-", r.rig.Journal.Now().Microseconds())
		relay, err := r.rig.StartRelay(name)
		if err != nil {
			return err
		}
		r.relays = append(r.relays, relay)
		r.relayNames = append(r.relayNames, name)
	}
	return nil
}

func (r *runner) rigWorkload() rig.Workload {
	return rig.Workload{Seed: r.Workload.Seed, PayloadBytes: r.Workload.PayloadBytes, Skew: r.Workload.Skew}
}

// speedSteps is how often measureSpeed calls beginStep.
const speedSteps = 4

// measureSpeed is the first phase. It takes its figures one after another, so that none disturbs the next.
func (r *runner) measureSpeed(ctx context.Context) error {
	w, journal, publishing := r.Workload, r.rig.Journal, &r.rig.Publishing
	r.result.Durability = r.readDurability(ctx)

	r.beginStep(fmt.Sprintf("writing a backlog of %d events", w.Events))
	if err := r.rig.WriteBacklog(ctx, r.rigWorkload(), w.Events); err != nil {
		return err
	}

	r.beginStep("draining it")
	began := time.Now()
	if err := r.fillUpRelays(); err != nil {
		return err
	}
	unacknowledged := func() int { return w.Events - int(publishing.Acknowledged.Load()) }
	if err := r.rig.AwaitZero(ctx, "the relays to drain the backlog", unacknowledged); err != nil {
		return err
	}
	if err := r.rig.AwaitPublished(ctx); err != nil {
		return err
	}
	r.run.Drain = float64(w.Events) / publishing.LastAcknowledged.Load().Sub(began).Seconds()

	r.beginStep("consuming it")
	r.consumer = r.rig.StartConsumer()
	if err := r.rig.AwaitConsumed(ctx); err != nil {
		return err
	}
	r.run.Consume = consumeRate(timingsOf(journal.Records()))

	r.beginStep(fmt.Sprintf("offering %d events a second", w.Rate))
	earlierRecords := len(journal.Records())
	schedule := rig.Schedule{Start: journal.Now(), PerSecond: w.Rate, Count: int(float64(w.Rate) * w.Seconds)}
	if err := r.rig.WriteOnSchedule(ctx, r.rigWorkload(), schedule); err != nil {
		return err
	}
	if err := r.rig.AwaitConsumed(ctx); err != nil {
		return err
	}
	r.fellBehind = journal.Now()-schedule.Start > asDuration(1.25*w.Seconds)+2*time.Second
	r.run.Latency, r.run.Distribution = latencyOf(timingsOf(journal.Records()[earlierRecords:]))
	return nil
}

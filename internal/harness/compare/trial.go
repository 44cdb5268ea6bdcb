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

const calmSteps = 4

// trial is one run on one broker.
type trial struct {
	Config
	broker Candidate
	result *Result
	begin  func(what string)

	run      Run
	rig      *rig.Rig
	relays   []rig.Relay
	names    []string
	consumer *rig.Consumer
	// fellBehind is set if the offered rate was more than could be written and consumed.
	fellBehind bool
	// leftOver says what could not be removed.
	leftOver error
}

func (t *trial) perform(ctx context.Context) error {
	err := t.onRig(ctx, true, &t.run.Calm, t.measure)
	if t.run.Finished = err == nil; err != nil || len(t.Workload.Faults) == 0 {
		return err
	}
	if t.fellBehind {
		return fmt.Errorf("it cannot keep up with %d events a second, so it would not recover from a fault; lower --rate, or pass --faults none", t.Workload.Rate)
	}
	return t.onRig(ctx, false, &t.run.UnderFaults, t.disturb)
}

func (t *trial) onRig(ctx context.Context, direct bool, verdict *history.Verdict, act func(context.Context) error) (err error) {
	w := t.Workload
	t.relays, t.names, t.consumer = nil, nil, nil
	t.rig, err = rig.Open(ctx, rig.Config{
		Database: t.Database, Broker: t.broker.Broker, Topics: w.Topics, Keys: w.Keys, Writers: w.Writers, Patience: t.Patience, Direct: direct,
		Relay: forwarder.Config{PublishTimeout: forwarder.DefaultPublishTimeout},
	})
	if err != nil {
		return err
	}
	defer func() { t.leftOver = errors.Join(t.leftOver, t.rig.Close()) }()
	if direct {
		t.describeBroker(ctx)
	}
	actErr := act(ctx)
	if len(t.relays) == 0 {
		return actErr
	}
	if t.consumer == nil {
		t.rig.StartConsumer()
	}
	var unfinished error
	*verdict, unfinished = t.rig.Settle(ctx, t.relays, history.Options{AllowDuplicates: true})
	if unfinished == nil {
		return errors.Join(verdict.Err(), actErr)
	}
	// What has not arrived may only be late.
	t.run.Undelivered, verdict.Lost = verdict.Lost, 0
	if isBroken(*verdict) {
		return errors.Join(verdict.Err(), actErr, unfinished)
	}
	return errors.Join(actErr, unfinished)
}

func (t *trial) describeBroker(ctx context.Context) {
	found, err := t.broker.Durability(ctx, t.rig.TopicNames[0])
	if err != nil {
		found = target.Durability{Promise: unknownPromise, Settings: "its settings could not be read: " + retry.Reason(err)}
	}
	t.result.Durability = found
}

func (t *trial) addRelays(count int) error {
	for range count {
		name := fmt.Sprint("relay-", t.rig.Journal.Now().Microseconds())
		relay, err := t.rig.StartRelay(name)
		if err != nil {
			return err
		}
		t.relays, t.names = append(t.relays, relay), append(t.names, name)
	}
	return nil
}

func (t *trial) load() rig.Workload {
	return rig.Workload{Seed: t.Workload.Seed, PayloadBytes: t.Workload.PayloadBytes, Skew: t.Workload.Skew}
}

// measure takes the figures without faults, one at a time so that none disturbs another.
func (t *trial) measure(ctx context.Context) error {
	w, r := t.Workload, t.rig
	t.begin(fmt.Sprintf("writing a backlog of %d events", w.Events))
	if err := r.Fill(ctx, t.load(), w.Events); err != nil {
		return err
	}

	t.begin("draining it")
	began := time.Now()
	if err := t.addRelays(w.Relays); err != nil {
		return err
	}
	if err := r.AwaitZero(ctx, "the relays to drain the backlog", func() int { return w.Events - int(r.Sends.Acknowledged.Load()) }); err != nil {
		return err
	}
	if err := r.AwaitPublished(ctx); err != nil {
		return err
	}
	t.run.Drain = float64(w.Events) / r.Sends.LastAcknowledged.Load().Sub(began).Seconds()

	t.begin("consuming it")
	t.consumer = r.StartConsumer()
	if err := r.AwaitConsumed(ctx); err != nil {
		return err
	}
	t.run.Consume = consumeRate(tripsOf(r.Journal.Records()))

	t.begin(fmt.Sprintf("offering %d events a second", w.Rate))
	before, start := len(r.Journal.Records()), r.Journal.Now()
	if err := r.Offer(ctx, t.load(), rig.Timetable{Start: start, PerSecond: w.Rate, Count: int(float64(w.Rate) * w.Seconds)}); err != nil {
		return err
	}
	if err := r.AwaitConsumed(ctx); err != nil {
		return err
	}
	t.fellBehind = r.Journal.Now()-start > asDuration(1.25*w.Seconds)+2*time.Second
	t.run.Latency, t.run.Distribution = latencyOf(tripsOf(r.Journal.Records()[before:]))
	return nil
}

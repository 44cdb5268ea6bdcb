package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// partitionQueue holds one partition's records that have no outcome yet.
type partitionQueue struct {
	topic     string
	partition int32
	records   []*record
	sheet     *outcomes.Sheet
	// sending is how many records are in the request under way.
	sending int
	// maxRecords shrinks while a refused batch is searched for its culprit.
	maxRecords int
}

// maxThrottleWait is how long a batch waits for throttles to end. It is short, since the batch's
// outcomes from other brokers are reported only afterwards, and a relay that stops waits for it.
const maxThrottleWait = 2 * time.Second

// produce sends requests with at most one record batch per partition, until all records have an outcome.
func (p *Publisher) produce(ctx context.Context, leader *sarama.Broker, queues []*partitionQueue) {
	late, wait := outcomes.Halfway(ctx), maxThrottleWait
	if deadline, limited := ctx.Deadline(); limited {
		wait = min(wait, time.Until(deadline)/2)
	}
	patience, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	moved := map[string]bool{}
	for len(queues) > 0 && ctx.Err() == nil {
		response, taken, err := p.request(ctx, patience, leader, queues)
		for i, queue := range queues {
			switch {
			case errors.Is(err, transports.ErrThrottled):
				queue.fail(err)
			case (err != nil || i < taken) && !queue.settle(response, err):
				moved[queue.topic] = true
			case late():
				queue.fail(transports.ErrNotSent)
			}
		}
		// Partitions that found no room in this request go first in the next.
		queues = slices.Concat(queues[taken:], queues[:taken])
		queues = slices.DeleteFunc(queues, func(queue *partitionQueue) bool { return len(queue.records) == 0 })
	}
	for topic := range moved {
		// The leader may have changed. If this fails, so will the next batch, which reports it.
		if isOutage(redialing(func() error { return p.client.RefreshMetadata(topic) })) {
			return
		}
	}
}

// request sends one request to a leader, and returns how many of the queues it took records
// from. In a cluster, a leader that cannot be reached is only its partitions' failure, and one
// that was slow to fail is left alone for a while, or every batch would wait for it.
func (p *Publisher) request(
	ctx, patience context.Context, leader *sarama.Broker, queues []*partitionQueue,
) (_ *sarama.ProduceResponse, taken int, _ error) {
	var unreachable error
	if len(p.client.Brokers()) > 1 {
		unreachable = fmt.Errorf("%w: its leader at %s does not answer", transports.ErrPartitionUnavailable, leader.Addr())
		if p.avoided.has(leader.ID()) {
			return nil, 0, unreachable
		}
		for _, queue := range queues {
			queue.presume(unreachable)
		}
	}
	link := p.links.to(leader.Addr(), p.client.Config())
	if err := link.acquire(ctx, patience); errors.Is(err, transports.ErrThrottled) {
		return nil, 0, err
	} else if err != nil {
		return nil, 0, cmp.Or(unreachable, err)
	}
	defer link.release()
	began := time.Now()
	request, taken, size := newRequest(link.settings, queues, min(p.room, link.window))
	response, err := link.produce(ctx, request, size)
	if err == nil || unreachable == nil || isLoginFailure(err) || errors.Is(err, errHungUp) {
		return response, taken, err
	}
	p.avoided.add(leader.ID(), 3*time.Since(began))
	return nil, taken, fmt.Errorf("%w: %w", unreachable, err)
}

// avoidedBrokers maps brokers' ids to when they may be tried again.
type avoidedBrokers struct{ until sync.Map }

func (a *avoidedBrokers) add(id int32, duration time.Duration) {
	a.until.Store(id, time.Now().Add(duration))
}

func (a *avoidedBrokers) has(id int32) bool {
	until, found := a.until.Load(id)
	return found && time.Now().Before(until.(time.Time))
}

// settle applies the broker's answer, and reports whether the partition is working.
func (q *partitionQueue) settle(response *sarama.ProduceResponse, err error) bool {
	if err == nil {
		if block := response.GetBlock(q.topic, q.partition); block == nil {
			err = sarama.ErrIncompleteResponse
		} else if !errors.Is(block.Err, sarama.ErrNoError) {
			err = block.Err
		}
	}
	switch {
	case err == nil:
		for _, r := range q.records[:q.sending] {
			q.sheet.Set(nil, r.position)
		}
		q.records = q.records[q.sending:]
		q.maxRecords = 2 * q.sending
	case !isRecordFault(err):
		q.fail(classify(err))
		return false
	case q.sending > 1:
		// One bad record, or sheer size, fails its neighbours too.
		q.maxRecords = q.sending / 2
	default:
		q.rejectFirst(err)
	}
	return true
}

func (q *partitionQueue) rejectFirst(cause error) {
	culprit := q.records[0]
	reason := fmt.Sprintf("a record of about %d bytes; check the topic's max.message.bytes", culprit.size)
	if errors.Is(cause, sarama.ErrInvalidRecord) {
		reason = "the topic's rules refuse this record: a compacted topic needs a key, and one with a schema a value that fits it"
	}
	q.sheet.Set(fmt.Errorf("%w: %s: %w", transports.ErrRejected, reason, cause), culprit.position)
	q.records = slices.DeleteFunc(q.records[1:], func(r *record) bool {
		follows := string(r.key) == string(culprit.key)
		if follows {
			q.sheet.Set(transports.ErrNotSent, r.position)
		}
		return follows
	})
}

// presume sets the outcome that stands if the deadline comes first.
func (q *partitionQueue) presume(outcome error) {
	for _, r := range q.records {
		q.sheet.Set(outcome, r.position)
	}
}

func (q *partitionQueue) fail(outcome error) {
	q.presume(outcome)
	q.records = nil
}

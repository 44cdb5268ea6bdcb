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

// A batch is sent to each leader in a series of produce requests. A request has at most one record batch for each
// partition, and the next request waits for the answer, so records cannot overtake each other.
//
// Kafka refuses a whole record batch over one bad record, and does not reliably say which. So a refused batch is halved
// until the bad record is alone. Say that a partition has the records a1 b1 a2 b2, of the keys a and b, and b1 is too
// large:
//
//	a1 b1 a2 b2   refused
//	a1 b1         refused
//	a1            stored, so the next record batch may be twice as long
//	b1 a2         refused
//	b1            refused alone: b1 is rejected, and b2 is not sent, since it must not be stored before b1
//	a2            stored
//
// Any other error fails all the records that the partition has left, and the caller of PublishBatch sends them again.

// partitionQueue holds, in order, those of a batch's records for one partition that have no final outcome yet. A
// record's outcome is the error that PublishBatch returns for its message, or nil if it was stored.
type partitionQueue struct {
	topic     string
	partition int32
	records   []*record
	collector *outcomes.Collector
	// inFlight is how many of the first records are in the request under way.
	inFlight int
	// maxRecords is the most records for the next record batch. It is halved in the search for a bad record.
	maxRecords int
}

// maxThrottleWait is how long a batch waits for a broker's throttle to end. It is short for two reasons: the outcomes
// from the other brokers are reported only when the whole batch is done, and a relay that is stopping waits for the
// batch.
const maxThrottleWait = 2 * time.Second

// produce sends requests to one leader until all the queues' records have an outcome, or ctx ends. Once half of the
// time to ctx's deadline is gone it starts no further request, since one that the deadline cuts off could cause
// duplicates, and reports the remaining records as not sent.
func (p *Publisher) produce(ctx context.Context, leader *sarama.Broker, queues []*partitionQueue) {
	pastHalfway := outcomes.Halfway(ctx)
	throttleWait := maxThrottleWait
	if deadline, limited := ctx.Deadline(); limited {
		throttleWait = min(throttleWait, time.Until(deadline)/2)
	}
	throttleCtx, cancel := context.WithTimeout(ctx, throttleWait)
	defer cancel()
	failedTopics := map[string]bool{}
	for len(queues) > 0 && ctx.Err() == nil {
		response, included, err := p.request(ctx, throttleCtx, leader, queues)
		for i, queue := range queues {
			if errors.Is(err, transports.ErrThrottled) {
				queue.fail(err)
				continue
			}
			// A request's failure applies to every queue of this leader, and a response only to the queues in the request.
			if err != nil || i < included {
				if partitionWorks := queue.applyResponse(response, err); !partitionWorks {
					failedTopics[queue.topic] = true
					continue
				}
			}
			if pastHalfway() {
				queue.fail(transports.ErrNotSent)
			}
		}
		// Partitions that found no room in this request go first in the next.
		queues = slices.Concat(queues[included:], queues[:included])
		queues = slices.DeleteFunc(queues, func(queue *partitionQueue) bool { return len(queue.records) == 0 })
	}
	for topic := range failedTopics {
		// A partition's leader may have changed. If the refresh fails, so will the next batch, which reports the error.
		if isOutage(retryOnDisconnect(func() error { return p.client.RefreshMetadata(topic) })) {
			return
		}
	}
}

// request sends one produce request to a leader. included is how many of the first queues have records in it. If the
// leader's throttle outlasts throttleCtx, nothing is sent and the error is a [transports.ErrThrottled].
//
// In a cluster of several brokers, a leader that cannot be reached is a failure of its partitions and not an outage.
// That leader is then avoided for three times as long as it took to fail, or else every batch would wait for it.
func (p *Publisher) request(
	ctx, throttleCtx context.Context, leader *sarama.Broker, queues []*partitionQueue,
) (_ *sarama.ProduceResponse, included int, _ error) {
	var unreachable error // It stays nil if the leader is the only broker.
	if len(p.client.Brokers()) > 1 {
		unreachable = fmt.Errorf("%w: its leader at %s does not answer", transports.ErrPartitionUnavailable, leader.Addr())
		if p.avoided.has(leader.ID()) {
			return nil, 0, unreachable
		}
		for _, queue := range queues {
			queue.setProvisional(unreachable)
		}
	}
	conn := p.conns.to(leader.Addr(), p.client.Config())
	switch err := conn.acquire(ctx, throttleCtx); {
	case errors.Is(err, transports.ErrThrottled):
		return nil, 0, err
	case err != nil:
		return nil, 0, cmp.Or(unreachable, err)
	}
	defer conn.release()
	began := time.Now()
	request, included, size := newRequest(conn.settings, queues, min(p.capacity, conn.window))
	response, err := conn.produce(ctx, request, size)
	// After a failed login or a closed connection the leader is not taken to be unreachable, so the error stays as it is.
	if err == nil || unreachable == nil || isLoginFailure(err) || errors.Is(err, errHungUp) {
		return response, included, err
	}
	p.avoided.add(leader.ID(), 3*time.Since(began))
	return nil, included, fmt.Errorf("%w: %w", unreachable, err)
}

// avoidedBrokers maps the id of each broker that could not be reached to the time when it may be tried again.
type avoidedBrokers struct{ until sync.Map }

func (a *avoidedBrokers) add(id int32, duration time.Duration) {
	a.until.Store(id, time.Now().Add(duration))
}

func (a *avoidedBrokers) has(id int32) bool {
	until, found := a.until.Load(id)
	return found && time.Now().Before(until.(time.Time))
}

// applyResponse updates the queue with the response to the request under way, or with that request's error. It returns
// false if the partition has failed, and true if the records were stored or the fault lies with one of them.
func (q *partitionQueue) applyResponse(response *sarama.ProduceResponse, err error) bool {
	if err == nil {
		if block := response.GetBlock(q.topic, q.partition); block == nil {
			err = sarama.ErrIncompleteResponse
		} else if !errors.Is(block.Err, sarama.ErrNoError) {
			err = block.Err
		}
	}
	switch {
	case err == nil:
		for _, r := range q.records[:q.inFlight] {
			q.collector.Set(nil, r.position)
		}
		q.records = q.records[q.inFlight:]
		q.maxRecords = 2 * q.inFlight
	case !isRecordFault(err):
		q.fail(classify(err))
		return false
	case q.inFlight > 1:
		// Either one record is bad, or together they are too large. A shorter record batch will tell.
		q.maxRecords = q.inFlight / 2
	default:
		q.rejectFirst(err)
	}
	return true
}

// rejectFirst rejects the queue's first record, which the broker has refused alone. It also takes the later records of
// the same key out of the queue, as not sent, so that none is stored ahead of the rejected one.
func (q *partitionQueue) rejectFirst(cause error) {
	culprit := q.records[0]
	reason := fmt.Sprintf("a record of about %d bytes; check the topic's max.message.bytes", culprit.size)
	if errors.Is(cause, sarama.ErrInvalidRecord) {
		reason = "the topic's rules refuse this record: " +
			"a compacted topic needs a key, and one with a schema a value that fits it"
	}
	q.collector.Set(fmt.Errorf("%w: %s: %w", transports.ErrRejected, reason, cause), culprit.position)
	q.records = slices.DeleteFunc(q.records[1:], func(r *record) bool {
		hasSameKey := string(r.key) == string(culprit.key)
		if hasSameKey {
			q.collector.Set(transports.ErrNotSent, r.position)
		}
		return hasSameKey
	})
}

// setProvisional sets the outcome that the queue's records get if the batch's deadline comes before the broker's
// answer.
func (q *partitionQueue) setProvisional(outcome error) {
	for _, r := range q.records {
		q.collector.Set(outcome, r.position)
	}
}

// fail gives all the queue's remaining records this outcome, and empties the queue.
func (q *partitionQueue) fail(outcome error) {
	q.setProvisional(outcome)
	q.records = nil
}

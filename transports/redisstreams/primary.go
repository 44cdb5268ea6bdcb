package redisstreams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
)

// primary is the server that takes a stream's writes.
type primary struct {
	// client leads to this server alone, unless it is opaque.
	client redis.UniversalClient
	// cluster is nil outside a Cluster.
	cluster *redis.ClusterClient
}

// isOpaque reports whether a client, such as a Ring or a wrapper, hides which server a key goes to.
func isOpaque(client redis.UniversalClient) bool {
	switch client.(type) {
	case *redis.Client, *redis.ClusterClient:
		return false
	}
	return true
}

// primaryOf needs the network only for a Cluster client's first look at the slots.
func primaryOf(ctx context.Context, client redis.UniversalClient, key string) (primary, error) {
	cluster, isCluster := client.(*redis.ClusterClient)
	if !isCluster {
		return primary{client: client}, nil
	}
	node, err := cluster.MasterForKey(ctx, key)
	return primary{client: node, cluster: cluster}, err
}

// address is empty where only the client knows it.
func (s primary) address() string {
	if direct, ok := s.client.(*redis.Client); ok && direct.Options().Addr != redisconn.SentinelAddress {
		return direct.Options().Addr
	}
	return ""
}

// transaction is the XADD commands of one MULTI, and their positions in the batch.
type transaction struct {
	commands  []*redis.StringCmd
	positions []int
}

// firstError returns the first of the commands' errors that is of some kind, or nil.
func (tx *transaction) firstError(ofKind func(error) bool) error {
	for _, command := range tx.commands {
		if err := command.Err(); err != nil && ofKind(err) {
			return err
		}
	}
	return nil
}

// execute runs transactions, and leaves each command with its entry's id or an error.
// An id means that the entry is as durable as the config asks.
func (s primary) execute(ctx context.Context, config Config, transactions []*transaction) {
	if direct, ok := s.client.(*redis.Client); ok {
		executeTogether(ctx, direct, config, transactions)
	} else {
		for _, tx := range transactions {
			executeRouted(ctx, s.client, tx)
		}
	}
	for _, tx := range transactions {
		if tx.firstError(redis.IsReadOnlyError) != nil {
			// go-redis drops a connection on READONLY, but overlooks one inside MULTI. The
			// connection that was used last is the first to be lent again.
			pipeline := s.client.Pipeline()
			_ = pipeline.Process(ctx, emptyWrite(ctx, fmt.Sprint(tx.commands[0].Args()[1]), nil))
			_, _ = pipeline.Exec(ctx) // It is meant to fail.
		}
	}
}

// executeTogether sends all transactions and one wait in a single round trip. MULTI and EXEC are
// spelt out because WAIT covers only its own connection's writes, and inside MULTI does not wait.
func executeTogether(ctx context.Context, client *redis.Client, config Config, transactions []*transaction) {
	timeLeft := time.Minute
	if deadline, limited := ctx.Deadline(); limited {
		timeLeft = max(time.Until(deadline), 2*time.Millisecond) // To WAIT, a timeout of 0 ms means for ever.
	}
	pipeline := client.WithTimeout(timeLeft).Pipeline()
	multis, execs := make([]*redis.StatusCmd, len(transactions)), make([]*redis.SliceCmd, len(transactions))
	for i, tx := range transactions {
		multis[i], execs[i] = redis.NewStatusCmd(ctx, "multi"), redis.NewSliceCmd(ctx, "exec")
		_ = pipeline.Process(ctx, multis[i]) // On a pipeline, Process only queues a command.
		for _, command := range tx.commands {
			_ = pipeline.Process(ctx, command)
		}
		_ = pipeline.Process(ctx, execs[i])
	}
	// The wait ends well before the deadline, so that a lack of replicas is not taken for a hung primary.
	waitOutcome := queueWait(ctx, pipeline, config, timeLeft/2)
	_, pipelineErr := pipeline.Exec(ctx)
	notDurable := waitOutcome()
	for i, tx := range transactions {
		results := execs[i].Val()
		if multis[i].Err() != nil || execs[i].Err() != nil || len(results) != len(tx.commands) {
			discarded := cmp.Or(execs[i].Err(), pipelineErr, errors.New("EXEC gave no results"))
			for _, command := range tx.commands {
				command.SetErr(cmp.Or(multis[i].Err(), command.Err(), discarded))
			}
			continue
		}
		for j, command := range tx.commands {
			id, _ := results[j].(string)
			refusal, _ := results[j].(error)
			command.SetVal(id)
			// A write that is meant to store nothing still shows whether the wait succeeds.
			if command.SetErr(refusal); notDurable != nil && (refusal == nil || storedNothing(refusal)) {
				command.SetErr(notDurable)
			}
		}
	}
}

// executeRouted leaves the choice of server to the client.
func executeRouted(ctx context.Context, client redis.UniversalClient, tx *transaction) {
	pipeline := client.TxPipeline()
	for _, command := range tx.commands {
		command.SetVal("")
		command.SetErr(nil)
		_ = pipeline.Process(ctx, command) // On a pipeline, Process only queues a command.
	}
	_, err := pipeline.Exec(ctx)
	for _, command := range tx.commands {
		if command.Err() == nil && command.Val() == "" {
			command.SetErr(err)
		}
	}
}

// queueWait adds the WAIT or WAITAOF that the config asks for, if any. Once the pipeline has
// run, outcome is nil if all that the connection has written is as durable as asked.
func queueWait(ctx context.Context, pipeline redis.Pipeliner, config Config, limit time.Duration) (outcome func() error) {
	checkReplicas := func(confirmed int64) error {
		if confirmed >= int64(config.WaitReplicas) {
			return nil
		}
		cure := "bring replicas back"
		if config.WaitDisk {
			cure += " with appendonly yes"
		}
		return fmt.Errorf("%d replicas confirmed the write in time, and wait_replicas is %d; %s, or lower it",
			confirmed, config.WaitReplicas, cure)
	}
	switch {
	case config.WaitDisk:
		wait := redis.NewIntSliceCmd(ctx, "waitaof", 1, config.WaitReplicas, limit.Milliseconds())
		_ = pipeline.Process(ctx, wait)
		return func() error {
			synced, err := wait.Result() // It counts the primary, then the replicas.
			if err != nil || len(synced) != 2 || synced[0] == 0 {
				return cmp.Or(err, errors.New("the primary did not sync the write in time; check its disk and appendfsync"))
			}
			return checkReplicas(synced[1])
		}
	case config.WaitReplicas > 0:
		wait := redis.NewIntCmd(ctx, "wait", config.WaitReplicas, limit.Milliseconds())
		_ = pipeline.Process(ctx, wait)
		return func() error { return cmp.Or(wait.Err(), checkReplicas(wait.Val())) }
	}
	return func() error { return nil }
}

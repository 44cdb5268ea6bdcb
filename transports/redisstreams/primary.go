package redisstreams

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/broker/redisconn"
)

// primary is the server that takes a stream's writes.
type primary struct {
	// client talks to this server alone, unless [isOpaque] is true of it.
	client redis.UniversalClient
	// cluster is the client of the Cluster that the server is in, or nil if it is in none.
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

// primaryOf returns the server that takes the writes to a key. It uses the network only if a Cluster client has yet to
// load its map of the slots.
func primaryOf(ctx context.Context, client redis.UniversalClient, key string) (primary, error) {
	cluster, isCluster := client.(*redis.ClusterClient)
	if !isCluster {
		return primary{client: client}, nil
	}
	node, err := cluster.MasterForKey(ctx, key)
	return primary{client: node, cluster: cluster}, err
}

// address returns the server's address. It is empty for a Sentinel client or an opaque one, which pick the server
// themselves.
func (s primary) address() string {
	if direct, ok := s.client.(*redis.Client); ok && direct.Options().Addr != redisconn.SentinelAddress {
		return direct.Options().Addr
	}
	return ""
}

// transaction holds the XADD commands of one MULTI, and for each the index of its message in the batch.
type transaction struct {
	commands  []*redis.StringCmd
	positions []int
}

// firstError returns the first of the commands' errors for which matches is true, or nil.
func (tx *transaction) firstError(matches func(error) bool) error {
	for _, command := range tx.commands {
		if err := command.Err(); err != nil && matches(err) {
			return err
		}
	}
	return nil
}

// execute runs transactions on the server, and leaves each command with its entry's id or an error. A command without
// an error has an entry that is as durable as the config asks.
func (s primary) execute(ctx context.Context, config Config, transactions []*transaction) {
	if direct, ok := s.client.(*redis.Client); ok {
		executeDirect(ctx, direct, config, transactions)
	} else {
		for _, tx := range transactions {
			executeRouted(ctx, s.client, tx)
		}
	}
	for _, tx := range transactions {
		if tx.firstError(redis.IsReadOnlyError) != nil {
			stream := fmt.Sprint(tx.commands[0].Args()[1])
			s.dropReadOnlyConnection(ctx, stream)
		}
	}
}

// dropReadOnlyConnection gets rid of a pooled connection to a primary that has become a replica. go-redis drops a
// connection when a command on it fails with READONLY, but it overlooks that error inside MULTI. So this provokes the
// error again outside MULTI, with a write that stores nothing. The write goes to the same connection, because the pool
// lends out first the connection that was used last.
func (s primary) dropReadOnlyConnection(ctx context.Context, stream string) {
	pipeline := s.client.Pipeline()
	_ = pipeline.Process(ctx, probeWrite(ctx, stream, nil))
	_, _ = pipeline.Exec(ctx) // The write is meant to fail.
}

// executeDirect sends all the transactions, and then the wait that the config asks for, to one server in one round
// trip.
//
// It queues MULTI and EXEC by hand in a plain pipeline. WAIT covers only the writes of its own connection, and does not
// wait if it is inside MULTI, so it must follow EXEC in the same pipeline, which go-redis's TxPipeline does not allow.
func executeDirect(ctx context.Context, client *redis.Client, config Config, transactions []*transaction) {
	timeLeft := redisconn.TimeLeft(ctx)
	pipeline := client.WithTimeout(timeLeft).Pipeline()
	multis := make([]*redis.StatusCmd, len(transactions))
	execs := make([]*redis.SliceCmd, len(transactions))
	for i, tx := range transactions {
		multis[i], execs[i] = redis.NewStatusCmd(ctx, "multi"), redis.NewSliceCmd(ctx, "exec")
		_ = pipeline.Process(ctx, multis[i]) // On a pipeline, Process only queues a command.
		for _, command := range tx.commands {
			_ = pipeline.Process(ctx, command)
		}
		_ = pipeline.Process(ctx, execs[i])
	}
	// The wait ends well before the deadline, so that a lack of replicas is not taken for a hung primary.
	waitOutcome := config.durability().QueueWait(ctx, pipeline, timeLeft/2)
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
		tx.setResults(results, notDurable)
	}
}

// setResults gives each command its own part of the reply to EXEC, in place of the QUEUED that it was answered with. If
// the wait failed, notDurable is the reason, and becomes the error of every command that succeeded.
func (tx *transaction) setResults(results []any, notDurable error) {
	for i, command := range tx.commands {
		id, _ := results[i].(string)
		err, _ := results[i].(error)
		// A probe, which tests a server with a write that stores nothing, passes when that write fails with the
		// expected error. So a failed wait must replace that error too, or the probe would pass.
		if notDurable != nil && (err == nil || isExpectedProbeError(err)) {
			err = notDurable
		}
		command.SetVal(id)
		command.SetErr(err)
	}
}

// executeRouted runs one transaction, and leaves the choice of the server to the client. It waits for no replica or
// disk. It first clears the commands' results, since the transaction may have been tried before.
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

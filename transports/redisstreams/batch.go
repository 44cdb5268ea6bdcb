package redisstreams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// transaction is the XADD commands of one MULTI, and their positions in the batch.
type transaction struct {
	redis.Pipeliner
	positions []int
}

// PublishBatch implements [transports.Transport], as one MULTI in one round trip.
//
// What is stored of a stream is a prefix. An error while queueing, such as a full or
// read-only server, discards the whole transaction. At EXEC nothing else runs, and
// with ids left to the server an XADD can fail only for its stream's type or last
// id, which fail every later one too. A plain pipeline could leave a hole.
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	return outcomes.Collect(ctx, len(messages), transports.ErrUnavailable, func(sheet *outcomes.Sheet) {
		if !p.mayTransact.Load() {
			if err := p.Ping(ctx); err != nil {
				for i := range messages {
					sheet.Set(err, i)
				}
				return
			}
		}
		for _, tx := range p.prepare(ctx, messages, sheet) {
			commands, err := tx.Exec(ctx)
			oneForbidden := slices.ContainsFunc(commands, func(command redis.Cmder) bool { return isKeyForbidden(command.Err()) })
			for i, command := range commands {
				outcome := classify(command.(*redis.StringCmd), err, oneForbidden)
				if sheet.Set(outcome, tx.positions[i]); errors.Is(outcome, transports.ErrUnavailable) {
					p.mayTransact.Store(false)
				}
			}
		}
	})
}

func (p *Publisher) prepare(ctx context.Context, messages []transports.Message, sheet *outcomes.Sheet) map[string]*transaction {
	_, oneServer := p.client.(*redis.Client)
	transactions := map[string]*transaction{}
	rejected := map[[2]string]bool{}
	bulkLimit := sync.OnceValue(func() int { return p.bulkLimit(ctx) })
	encoder := newEncoder(p.config, len(messages))
	for i, m := range messages {
		key := [2]string{m.Topic, m.Key}
		if rejected[key] {
			sheet.Set(transports.ErrNotSent, i)
			continue
		}
		args, err := encoder.xadd(m)
		if size := len(m.Message.Payload); size > leastBulkLimit && size > bulkLimit() {
			err = fmt.Errorf("its payload has %d bytes; the server's proto-max-bulk-len is %d", size, bulkLimit())
		}
		if err != nil {
			rejected[key] = true
			sheet.Set(fmt.Errorf("%w: %w", transports.ErrRejected, err), i)
			continue
		}
		var group string
		if !oneServer {
			group = m.Topic // A transaction cannot span a cluster's slots.
		}
		tx := transactions[group]
		if tx == nil {
			tx = &transaction{Pipeliner: p.client.TxPipeline()}
			transactions[group] = tx
		}
		_ = tx.Process(ctx, redis.NewStringCmd(ctx, args...)) // It only queues the command.
		tx.positions = append(tx.positions, i)
	}
	return transactions
}

// leastBulkLimit is the lowest that proto-max-bulk-len can be set to.
const leastBulkLimit = 1 << 20

// bulkLimit is asked for because the server drops the connection over a longer
// argument, which looks like an outage. If it will not say, there is none.
func (p *Publisher) bulkLimit(ctx context.Context) int {
	const setting = "proto-max-bulk-len"
	limit, err := strconv.Atoi(p.client.ConfigGet(ctx, setting).Val()[setting])
	if err != nil {
		return math.MaxInt
	}
	return limit
}

func classify(xadd *redis.StringCmd, transactionErr error, oneForbidden bool) error {
	switch err := xadd.Err(); {
	case err == nil && xadd.Val() != "":
		return nil
	case redis.HasErrorPrefix(err, "WRONGTYPE"):
		return fmt.Errorf("%w: %w; rename or delete that key, or set a topic prefix", transports.ErrTopicRefused, err)
	case isKeyForbidden(err), redis.HasErrorPrefix(err, "The stream has exhausted"):
		return fmt.Errorf("%w: %w", transports.ErrTopicRefused, err)
	case redis.HasErrorPrefix(err, "EXECABORT") && oneForbidden:
		return fmt.Errorf("%w: %w", transports.ErrNotSent, err)
	default:
		return unavailable(cmp.Or(err, transactionErr, errors.New("XADD returned no id")))
	}
}

func isKeyForbidden(err error) bool {
	return redis.HasErrorPrefix(err, "NOPERM") && strings.Contains(err.Error(), " key")
}

func unavailable(err error) error {
	switch {
	case redis.IsAuthError(err):
		return fmt.Errorf("%w: Redis refused the login; check the user name and password: %w", transports.ErrUnavailable, err)
	case strings.Contains(err.Error(), "NOPERM"):
		return fmt.Errorf("%w: allow the user MULTI, EXEC and XADD: %w", transports.ErrUnavailable, err)
	}
	return fmt.Errorf("%w: %w", transports.ErrUnavailable, err)
}

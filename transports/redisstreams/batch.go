package redisstreams

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
	"github.com/outbox/outbox/transports/internal/outcomes"
)

// appendScript adds entries until one fails, so what was stored is always a prefix;
// a pipeline or MULTI could leave a hole. Each entry is a count and that many
// arguments for XADD. It returns how many it stored, and the error if any.
const appendScript = `
local at, stored = 1, 0
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  local reply = redis.pcall('XADD', KEYS[1], unpack(ARGV, at + 1, last))
  if type(reply) == 'table' and reply.err then return {stored, reply.err} end
  at, stored = last + 1, stored + 1
end
return {stored, ''}`

// appendCall is one stream's part of a batch.
type appendCall struct {
	positions []int
	args      []any
	reply     *redis.Cmd
}

// PublishBatch implements [transports.Transport], in one round trip.
func (p *Publisher) PublishBatch(ctx context.Context, messages []transports.Message) []error {
	return outcomes.Collect(ctx, len(messages), transports.ErrUnavailable, func(sheet *outcomes.Sheet) {
		calls := p.encode(messages, sheet)
		pipeline := p.client.Pipeline()
		for stream, call := range calls {
			call.reply = pipeline.Eval(ctx, appendScript, []string{stream}, call.args...)
		}
		_, err := pipeline.Exec(ctx)
		for _, call := range calls {
			stored, failure := call.result(err)
			sheet.Set(nil, call.positions[:stored]...)
			sheet.Set(failure, call.positions[stored:]...)
		}
	})
}

func (p *Publisher) encode(messages []transports.Message, sheet *outcomes.Sheet) map[string]*appendCall {
	calls := map[string]*appendCall{}
	rejected := map[[2]string]bool{}
	for i, m := range messages {
		key := [2]string{m.Topic, m.Key}
		if rejected[key] {
			sheet.Set(transports.ErrNotSent, i)
			continue
		}
		fields, err := p.config.Marshaller.Marshal(m.Topic, m.Message)
		if err == nil && len(fields) == 0 {
			err = errors.New("the marshaller returned no fields")
		}
		if err != nil {
			rejected[key] = true
			sheet.Set(fmt.Errorf("%w: %w", transports.ErrRejected, err), i)
			continue
		}
		call := calls[m.Topic]
		if call == nil {
			call = &appendCall{}
			calls[m.Topic] = call
		}
		call.positions = append(call.positions, i)
		count := len(call.args)
		call.args = append(call.args, 0)
		if p.config.MaxLen > 0 {
			call.args = append(call.args, "MAXLEN", "~", p.config.MaxLen)
		}
		call.args = append(call.args, "*")
		for name, value := range fields {
			call.args = append(call.args, name, value)
		}
		for _, name := range [...]string{outbox.HeaderEventType, outbox.HeaderAggregateID} {
			if value, set := m.Message.Metadata[name]; set && fields[name] == nil {
				call.args = append(call.args, name, value)
			}
		}
		call.args[count] = len(call.args) - count - 1
	}
	return calls
}

// result returns how many entries were stored, and the outcome of the rest.
func (c *appendCall) result(pipelineErr error) (int, error) {
	reply, err := c.reply.Slice()
	if redis.HasErrorPrefix(err, "NOPERM") {
		return 0, fmt.Errorf("%w: %w; allow the user EVAL and XADD on this stream", transports.ErrTopicRefused, err)
	}
	if err != nil || len(reply) != 2 {
		return 0, unavailable(cmp.Or(c.reply.Err(), pipelineErr, errors.New("the script's reply is malformed")))
	}
	stored, _ := reply[0].(int64)
	failure, _ := reply[1].(string)
	// Nothing in an entry makes XADD fail, so it is the stream's fault or the server's.
	switch code, _, _ := strings.Cut(failure, " "); code {
	case "WRONGTYPE":
		return int(stored), fmt.Errorf("%w: %s; rename or delete that key, or set a topic prefix", transports.ErrTopicRefused, failure)
	case "NOPERM", "ERR":
		return int(stored), fmt.Errorf("%w: %s", transports.ErrTopicRefused, failure)
	default:
		return int(stored), unavailable(errors.New(failure))
	}
}

func unavailable(err error) error {
	if redis.IsAuthError(err) {
		return fmt.Errorf("%w: Redis refused the login; check the user name and password: %w", transports.ErrUnavailable, err)
	}
	return fmt.Errorf("%w: %w", transports.ErrUnavailable, err)
}

package pgsandbox

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/outbox/outbox/inbox"
	"github.com/outbox/outbox/internal/driver/sandbox"
)

// NewInbox implements [sandbox.Pool].
func (p *Pool) NewInbox(config inbox.Config) (sandbox.Inbox, error) {
	in, err := inbox.New(p.store, p.Pgx, config)
	if err != nil {
		return nil, err
	}
	return pgxInbox{in, p.sandbox}, nil
}

// pgxInbox is an inbox whose handlers write to a sandbox's effects table.
type pgxInbox struct {
	inbox   *inbox.Inbox[pgx.Tx]
	sandbox *Sandbox
}

func (in pgxInbox) Consume(
	ctx context.Context, subscriber message.Subscriber, topic string, batchSize int, handle sandbox.Handler,
) error {
	insert := in.sandbox.qualify(`
		INSERT INTO sandbox.effects (data)
		SELECT data FROM unnest($1::bytea[]) WITH ORDINALITY AS given (data, place) ORDER BY place`)
	return in.inbox.ConsumeBatches(ctx, subscriber, topic, inbox.BatchConfig{Size: batchSize},
		func(ctx context.Context, tx pgx.Tx, messages []*message.Message) error {
			return handle(ctx, messages, func(effects [][]byte) error {
				_, err := tx.Exec(ctx, insert, effects)
				return err
			})
		})
}

// NextEffects implements [sandbox.BusinessTables].
func (s *Sandbox) NextEffects(ctx context.Context, seen []sandbox.Effect) ([]sandbox.Effect, error) {
	numbers := make([]int64, len(seen))
	for i, effect := range seen {
		numbers[i] = effect.Number
	}
	if _, err := s.own.Pgx.Exec(ctx, s.qualify("DELETE FROM sandbox.effects WHERE number = ANY ($1)"), numbers); err != nil {
		return nil, err
	}
	return queryRows[sandbox.Effect](ctx, s, "SELECT number, data FROM sandbox.effects ORDER BY number")
}

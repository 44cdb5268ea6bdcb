package transports

import (
	"context"
	"errors"
	"fmt"
)

// Lag asks a transport that is a [LagReader] for a consumer's lag. For any other, its error wraps
// [errors.ErrUnsupported]. A transport that wraps another can implement LagReader by calling this function on the inner one.
func Lag(ctx context.Context, transport Transport, consumer, topic string) (int64, error) {
	if reader, can := transport.(LagReader); can {
		return reader.Lag(ctx, consumer, topic)
	}
	return 0, fmt.Errorf("outbox: this transport cannot tell a consumer's lag: %w", errors.ErrUnsupported)
}

package forwarder

import (
	"context"
	"errors"
	"time"

	"github.com/outbox/outbox"
)

// storeTimeout is the deadline of each call to the store, apart from listening for notifications and
// deleting old history, which may both take longer.
const storeTimeout = 15 * time.Second

// call makes a call to the store under storeTimeout.
func call(ctx context.Context, storeCall func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return storeCall(ctx)
}

// query is [call] for a call that returns a value.
func query[T any](ctx context.Context, storeCall func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return storeCall(ctx)
}

// isFatal reports whether an error from the store is one that waiting cannot mend.
func isFatal(err error) bool {
	return errors.Is(err, outbox.ErrSchemaMissing) || errors.Is(err, outbox.ErrSchemaTooNew) ||
		errors.Is(err, outbox.ErrSchemaConflict) || errors.Is(err, errors.ErrUnsupported)
}

package forwarder_test

import (
	"context"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/source"
)

// interceptor runs in place of a session's Scan, Renew, DueKeys and Hold. It may delay the call, or fail without making it.
type interceptor func(method string, call func() error) error

func intercept(events forwarder.Store, around interceptor) forwarder.Store {
	return interceptedStore{events.Source(), around}
}

// inner lets a type embed a source and still have a method named Source.
type inner = driver.Source

type interceptedStore struct {
	inner
	around interceptor
}

func (s interceptedStore) Source() source.Source { return s }

func (s interceptedStore) Join(ctx context.Context, member driver.Member) (driver.Session, error) {
	session, err := s.inner.Join(ctx, member)
	return interceptedSession{session, s.around}, err
}

type interceptedSession struct {
	driver.Session
	around interceptor
}

func through[T any](around interceptor, method string, call func() (T, error)) (T, error) {
	var result T
	err := around(method, func() (err error) {
		result, err = call()
		return err
	})
	return result, err
}

func (s interceptedSession) Scan(ctx context.Context, scan driver.Scan) (driver.Page, error) {
	return through(s.around, "Scan", func() (driver.Page, error) { return s.Session.Scan(ctx, scan) })
}

func (s interceptedSession) Renew(ctx context.Context) (driver.Share, error) {
	return through(s.around, "Renew", func() (driver.Share, error) { return s.Session.Renew(ctx) })
}

func (s interceptedSession) DueKeys(ctx context.Context, shards driver.Shards, except []string, limit int) ([]driver.HeldKey, error) {
	return through(s.around, "DueKeys", func() ([]driver.HeldKey, error) { return s.Session.DueKeys(ctx, shards, except, limit) })
}

func (s interceptedSession) Hold(ctx context.Context, holds []driver.Hold) ([]driver.Ref, error) {
	return through(s.around, "Hold", func() ([]driver.Ref, error) { return s.Session.Hold(ctx, holds) })
}

package wal

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres/replication"
	"github.com/outbox/outbox/internal/support/retry"
)

var errNoSlot = errors.New("the slot is not on the outbox's server: it has been dropped, or the URL for replication leads to another")

// session is the store's, with a stream beside it. It tends the stream at each renewal.
type session struct {
	replication.Session
	source  *logSource
	member  driver.Member
	trouble *retry.FailureLog

	// stream is nil between slots. It is read once streaming is set.
	stream    *stream
	streaming bool
	// caughtUp is set if the last scan reached the end.
	caughtUp bool
	// searched holds the scans that have looked among the unsettled numbers since the last renewal.
	searched map[scanKind]bool
	// slotMissing is set if the last look found none. The stream gets until the next to say why.
	slotMissing bool
	// lastFailure, failures and retryAt are since the last time that it streamed.
	lastFailure string
	failures    int
	retryAt     time.Time
}

func newSession(l *logSource, inner replication.Session, member driver.Member) *session {
	return &session{
		Session: inner, source: l, member: member, searched: map[scanKind]bool{},
		trouble: retry.NewFailureLog(member.Logger, "outbox: not reading the WAL; reading the table meanwhile", "outbox: the WAL is back"),
	}
}

func (s *session) Renew(ctx context.Context) (driver.Share, error) {
	share, err := s.Session.Renew(ctx)
	if err != nil || share.Fair == 0 && s.stream == nil {
		return share, err
	}
	if s.stream != nil {
		select {
		case <-s.stream.ended:
			s.drop(s.stream.err)
		default:
		}
	}
	// Read first, so that any number drawn after the look is sure to be decoded.
	wasReady := s.stream != nil && s.stream.ready.Load()
	seen, err := s.Observe(ctx, s.state())
	switch {
	case errors.Is(err, driver.ErrLeaseLost):
		return share, err
	case err != nil && s.stream != nil:
		s.drop(err) // Its slot cannot be watched.
		return share, nil
	case err != nil:
		s.trouble.Failed(err)
		s.lastFailure = retry.Reason(err)
		return share, nil
	}
	clear(s.searched)
	wasMissing := s.slotMissing
	s.slotMissing = s.stream != nil && !seen.HasSlot && (wasReady || time.Since(s.stream.startedAt) > 2*setUpTimeout)
	switch {
	case s.stream == nil:
		if s.caughtUp && !time.Now().Before(s.retryAt) {
			s.stream = s.source.startStream(ctx, s.member.BufferBytes/4, s.member.Wake)
		}
	case share.Fair == 0:
		s.drop(errors.New("another relay is the older"))
	case seen.SlotLagBytes > s.source.store.maxSlotLagBytes:
		s.drop(fmt.Errorf("the slot held %d MiB of WAL, over the limit of %d MiB, and was dropped", seen.SlotLagBytes>>20, s.source.store.maxSlotLagBytes>>20))
	case seen.AnyStandbyCounts:
		s.drop(errAnyStandbyCounts)
	case wasReady && seen.Publication == "":
		s.drop(errNoPublication)
	case s.slotMissing && wasMissing:
		s.drop(errNoSlot)
	case wasReady && seen.HasSlot && !s.streaming:
		s.stream.cache.add(nil, seen.LastDrawn)
		s.streaming, s.failures, s.lastFailure = true, 0, ""
		s.trouble.Recovered()
		s.member.Logger.InfoContext(ctx, "outbox: reading the WAL")
	}
	return share, nil
}

func (s *session) state() replication.State {
	state := replication.State{Streaming: s.streaming, Reason: s.lastFailure}
	switch {
	case s.streaming:
	case s.stream != nil && s.lastFailure == "":
		state.Reason = "the slot is being created, which waits for open transactions"
	case s.stream != nil:
		state.Reason += "; a new slot is being created, which waits for open transactions"
	case s.lastFailure == "":
		state.Reason = "it is catching up"
	}
	return state
}

func (s *session) drop(cause error) {
	s.stream.stop()
	s.trouble.Failed(cause)
	s.stream, s.streaming, s.caughtUp, s.lastFailure, s.failures = nil, false, false, retry.Reason(cause), s.failures+1
	s.retryAt = time.Now().Add(retry.Delay(s.failures, 500*time.Millisecond, 30*time.Second))
}

// Leave ends the slot first, so that a successor finds its name free.
func (s *session) Leave(ctx context.Context) error {
	if s.stream != nil {
		s.stream.stop()
		<-s.stream.ended
		s.stream, s.streaming = nil, false
	}
	return s.Session.Leave(ctx)
}

package walreader

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/outbox/outbox/internal/driver"
	"github.com/outbox/outbox/internal/postgres"
	"github.com/outbox/outbox/internal/support/retry"
)

var errNoSlot = errors.New("the slot is not on the outbox's server: " +
	"it has been dropped, or the URL for replication leads to another")

// session is a relay's session with the database, with a stream beside it that decodes the write-ahead log from a
// replication slot into a cache. Each time the relay calls Renew to stay registered, the session starts, checks or
// drops the stream:
//
//  1. It starts a stream once it has read all pending events from the table, since the log brings only later ones.
//  2. Once the stream's slot exists, it notes the highest sequence number that any writer has drawn. Every later
//     event will be decoded, so the cache can answer the scans for pending events that start from there.
//  3. If the stream fails or its slot holds too much WAL, it drops the stream, backs off, and starts again.
type session struct {
	postgres.WALSession
	source     *logSource
	member     driver.Member
	failureLog *retry.FailureLog

	// stream is nil while there is no slot. Scans use its cache only while streaming is set.
	stream    *stream
	streaming bool
	// caughtUp is set if the last scan reached the end of the pending events.
	caughtUp bool
	// searched has the kinds of scan that, since the last renewal, have searched the table for events that the log
	// missed, all the way from the scan's starting sequence to the newest event.
	searched map[scanKind]bool
	// slotMissing is set if the last renewal found no slot for the stream. The stream is dropped only at the next
	// renewal, so that it has time to end by itself, with an error that says why.
	slotMissing bool
	// lastFailure, failures and retryAt describe the failures since the session last streamed.
	lastFailure string
	failures    int
	retryAt     time.Time
}

func newSession(l *logSource, onTable postgres.WALSession, member driver.Member) *session {
	return &session{
		WALSession: onTable, source: l, member: member, searched: map[scanKind]bool{},
		failureLog: retry.NewFailureLog(member.Logger,
			"outbox: not reading the WAL; reading the table meanwhile", "outbox: the WAL is back"),
	}
}

func (s *session) Renew(ctx context.Context) (driver.Share, error) {
	share, err := s.WALSession.Renew(ctx)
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
	// The stream's readiness is read before Observe reads the highest sequence drawn. If the stream was ready by then,
	// every higher sequence is sure to be decoded.
	wasReady := s.stream != nil && s.stream.ready.Load()
	seen, err := s.Observe(ctx, s.state())
	switch {
	case errors.Is(err, driver.ErrLeaseLost):
		return share, err
	case err != nil && s.stream != nil:
		s.drop(err) // Without Observe, nothing would notice the slot holding too much WAL.
		return share, nil
	case err != nil:
		s.failureLog.Failed(err)
		s.lastFailure = retry.Reason(err)
		return share, nil
	}
	clear(s.searched)
	s.tendStream(ctx, share, seen, wasReady)
	return share, nil
}

// tendStream starts, drops or begins to use the stream, going by seen, the state of the slot that Observe has just
// read. wasReady says whether the stream was decoding before that read.
func (s *session) tendStream(ctx context.Context, share driver.Share, seen postgres.Observation, wasReady bool) {
	maxLagBytes := s.source.reader.maxSlotLagBytes
	wasMissing := s.slotMissing
	s.slotMissing = s.stream != nil && !seen.HasSlot && (wasReady || time.Since(s.stream.startedAt) > 2*setUpTimeout)
	switch {
	case s.stream == nil:
		if s.caughtUp && !time.Now().Before(s.retryAt) {
			s.stream = s.source.startStream(ctx, s.member.BufferBytes/4, s.member.Wake)
		}
	case share.Fair == 0:
		s.drop(errors.New("another relay is the older"))
	case seen.SlotLagBytes > maxLagBytes:
		s.drop(fmt.Errorf("the slot held %d MiB of WAL, over the limit of %d MiB, and was dropped",
			seen.SlotLagBytes>>20, maxLagBytes>>20))
	case seen.AnyStandbyCounts:
		s.drop(errAnyStandbyCounts)
	case wasReady && seen.Publication == "":
		s.drop(errNoPublication)
	case s.slotMissing && wasMissing:
		s.drop(errNoSlot)
	case wasReady && seen.HasSlot && !s.streaming:
		s.stream.cache.add(nil, seen.LastDrawn)
		s.streaming, s.failures, s.lastFailure = true, 0, ""
		s.failureLog.Recovered()
		s.member.Logger.InfoContext(ctx, "outbox: reading the WAL")
	}
}

func (s *session) state() postgres.StreamState {
	state := postgres.StreamState{Streaming: s.streaming, Reason: s.lastFailure}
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
	s.failureLog.Failed(cause)
	s.stream, s.streaming, s.caughtUp = nil, false, false
	s.lastFailure = retry.Reason(cause)
	s.failures++
	s.retryAt = time.Now().Add(retry.Delay(s.failures, 500*time.Millisecond, 30*time.Second))
}

// Leave stops the stream, which drops its slot, before it ends the session. The relay that takes over uses the same
// name for its slot, and so finds the name free.
func (s *session) Leave(ctx context.Context) error {
	if s.stream != nil {
		s.stream.stop()
		<-s.stream.ended
		s.stream, s.streaming = nil, false
	}
	return s.WALSession.Leave(ctx)
}

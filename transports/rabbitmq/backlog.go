package rabbitmq

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox/internal/support/retry"
)

// RabbitMQ limits a prefetch by count alone, and sends all of it at once: 2,000 messages of 1 MB are 2 GB. A narrower
// prefetch would break order, as prefetch.go explains. Leaving the messages in the socket does not work either, because
// the broker keeps them in its own memory meanwhile, and drops a connection that it cannot write to for 30 seconds.
//
// So a subscription takes all that arrives, and what its dispatcher has no room for waits in a backlog. The first few
// megabytes of payloads stay in memory, and the rest go to temporary files. The files need not survive anything, since
// the broker still has every message that is in them.

const (
	backlogMemory = 8 << 20
	// spillFileSize is where a file ends and the next begins. A file's space is freed once all of it has been read.
	spillFileSize = 32 << 20
)

// received is a message that the broker has delivered.
type received struct {
	message       *message.Message
	tag           uint64
	isRedelivered bool

	// file is nil if the payload is in memory. Otherwise it has the payload's size bytes at offset.
	file         *os.File
	offset, size int64
}

// backlog is a queue of received messages. One goroutine pushes, and another pops.
type backlog struct {
	messages chan received
	inMemory atomic.Int64
	// pauseReading is held during a write, or the AMQP client would buffer all that arrives faster than the disk takes it.
	pauseReading sync.Locker
	failureLog   *retry.FailureLog

	// writing and written belong to push, and reading to pop.
	writing, reading *os.File
	written          int64
}

func newBacklog(prefetch int, pauseReading sync.Locker, logger *slog.Logger) *backlog {
	return &backlog{
		messages: make(chan received, prefetch), pauseReading: pauseReading,
		failureLog: retry.NewFailureLog(logger,
			"outbox: prefetched messages are kept in memory, without a limit in bytes; "+
				"set TMPDIR to a writable directory with room",
			"outbox: prefetched messages go to temporary files again"),
	}
}

// push adds a message, unless ctx ends first. If its payload cannot be written to a file, it stays in memory.
func (b *backlog) push(ctx context.Context, next received) {
	next.size = int64(len(next.message.Payload))
	if held := b.inMemory.Load(); held > 0 && held+next.size > backlogMemory {
		if err := b.spill(&next); err != nil {
			b.failureLog.Failed(err)
		} else {
			b.failureLog.Recovered()
		}
	}
	if next.file == nil {
		b.inMemory.Add(next.size)
	}
	select {
	case b.messages <- next: // There is room for the whole prefetch.
	case <-ctx.Done():
	}
}

// spill moves a message's payload to a file.
func (b *backlog) spill(next *received) error {
	b.pauseReading.Lock()
	defer b.pauseReading.Unlock()
	if b.writing == nil || b.written >= spillFileSize {
		file, err := os.CreateTemp("", "outbox-prefetch-")
		if err != nil {
			return err
		}
		_ = os.Remove(file.Name()) // A killed process then leaves nothing behind. Windows refuses, and turnTo tries again.
		b.writing, b.written = file, 0
	}
	if _, err := b.writing.WriteAt(next.message.Payload, b.written); err != nil {
		return err
	}
	next.message.Payload, next.file, next.offset = nil, b.writing, b.written
	b.written += next.size
	return nil
}

// pop waits for the oldest message, and returns it with its payload. If ctx ends first, it returns the cause.
func (b *backlog) pop(ctx context.Context) (next received, _ error) {
	select {
	case next = <-b.messages:
	case <-ctx.Done():
		return next, context.Cause(ctx)
	}
	if next.file == nil {
		b.inMemory.Add(-next.size)
		return next, nil
	}
	b.turnTo(next.file)
	next.message.Payload = make([]byte, next.size)
	if _, err := next.file.ReadAt(next.message.Payload, next.offset); err != nil {
		return next, fmt.Errorf("read a prefetched message from its temporary file: %w", err)
	}
	return next, nil
}

// turnTo makes file the one that is being read, and discards the one before it.
func (b *backlog) turnTo(file *os.File) {
	if b.reading != nil && b.reading != file {
		_ = b.reading.Close() // Nothing in the file is needed any more.
		_ = os.Remove(b.reading.Name())
	}
	b.reading = file
}

// close discards the files. It is called after the last push and pop.
func (b *backlog) close() {
	close(b.messages)
	for next := range b.messages {
		if next.file != nil {
			b.turnTo(next.file)
		}
	}
	b.turnTo(b.writing)
	b.turnTo(nil)
}

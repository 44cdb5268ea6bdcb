package delivery

import (
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Dispatcher hands one subscription's messages to its handlers, each key's in order. A subscriber only reads from its
// broker into a [Feed], and acknowledges to the broker what the feed reports as handled.
//
// With a concurrency of zero, each feed has one message in hand, and nothing is read ahead unless an inbox forms batches.
// Otherwise the feeds share a bounded window and a [KeyedQueue], and messages of different keys are acknowledged in any order.
type Dispatcher struct {
	out    chan *message.Message
	window window
	// queue is nil if the concurrency is zero, or if the inbox has asked for [Terms.PassThrough].
	queue       *KeyedQueue
	passThrough bool
	feedsInbox  bool
}

// NewDispatcher must be called in Subscribe, with its context, which may carry [Terms].
func NewDispatcher(ctx context.Context, concurrency int) *Dispatcher {
	var slots Slots
	if concurrency > 0 {
		slots = make(Slots, concurrency)
	}
	terms := acceptTerms(ctx, slots)
	d := &Dispatcher{out: make(chan *message.Message), feedsInbox: terms != nil, passThrough: terms != nil && terms.PassThrough}
	if slots != nil && !d.passThrough {
		d.queue = NewKeyedQueue(slots, Batching{}, func(batch []Item) bool {
			return SendOnce(batch[0].Ctx, d.out, batch[0].Message.Copy())
		})
	}
	return d
}

// ReadsAhead reports whether a feed takes further messages while one is unacknowledged.
func (d *Dispatcher) ReadsAhead() bool { return d.queue != nil || d.passThrough }

// Feed is one ordered source of messages, from when a process starts to read it until the broker takes it back.
type Feed struct {
	dispatcher *Dispatcher
	ctx        context.Context
	end        context.CancelFunc
	// held counts the feed's messages in the dispatcher's window, whose lock guards it.
	held int

	// acknowledging keeps the calls of the acknowledged functions apart.
	acknowledging sync.Mutex
	// unfinished counts the messages that have been read ahead, and are neither acknowledged nor dropped.
	unfinished sync.WaitGroup
}

// NewFeed returns a feed whose messages are taken back when ctx ends. That must be no later than the end of the context
// that [Subscriptions.Dispatch] gave. The caller closes the feed.
func (d *Dispatcher) NewFeed(ctx context.Context) *Feed {
	feed := &Feed{dispatcher: d}
	feed.ctx, feed.end = context.WithCancel(ctx)
	return feed
}

// Add takes the source's next message. It waits while the window is full or, if the dispatcher does not read ahead,
// until the message is acknowledged. It returns false once the feed's context has ended. One goroutine calls it.
//
// acknowledged is called if a handler acknowledges the message, and only then may the broker forget it. It may be
// called from any goroutine, though never twice at once for one feed. It must not block, so it should only note
// the message for an acknowledgement that is sent elsewhere.
func (f *Feed) Add(msg *message.Message, acknowledged func()) bool {
	return f.add(f.ctx, msg, acknowledged)
}

// AddRedelivery is [Feed.Add] for a message that gets the mark of [AsRedelivery]. Such messages must come before
// the feed's others.
//
// An inbox only parks a redelivery, so it gets one without a slot: handlers that hang may hold them all, and the
// broker drops a message that stays with it through too many restarts.
func (f *Feed) AddRedelivery(msg *message.Message, acknowledged func()) bool {
	if d := f.dispatcher; d.feedsInbox && d.queue != nil {
		return f.sendAndWait(AsRedelivery(f.ctx), msg, acknowledged)
	}
	return f.add(AsRedelivery(f.ctx), msg, acknowledged)
}

func (f *Feed) add(ctx context.Context, msg *message.Message, acknowledged func()) bool {
	d := f.dispatcher
	if !d.ReadsAhead() {
		return f.sendAndWait(ctx, msg, acknowledged)
	}
	size := sizeOf(msg)
	if !d.window.reserve(ctx, size, &f.held) {
		return false
	}
	f.unfinished.Add(1)
	finish := func(handled bool) {
		defer f.unfinished.Done()
		defer d.window.release(size, &f.held)
		if handled {
			f.acknowledging.Lock()
			defer f.acknowledging.Unlock()
			acknowledged()
		}
	}
	if d.queue != nil {
		d.queue.Add(Item{Ctx: ctx, Message: msg, Finish: finish})
		return true
	}
	msg.SetContext(ctx)
	select {
	case d.out <- msg:
		go func() { finish(AwaitAck(ctx, msg)) }()
		return true
	case <-ctx.Done():
		finish(false)
		return false
	}
}

// sendAndWait offers a message until it is acknowledged, outside the window and the queue.
func (f *Feed) sendAndWait(ctx context.Context, msg *message.Message, acknowledged func()) bool {
	if !SendUntilAcked(ctx, f.dispatcher.out, msg) {
		return false
	}
	f.acknowledging.Lock()
	defer f.acknowledging.Unlock()
	acknowledged()
	return true
}

// Close takes the feed's unacknowledged messages back from the handlers. Once it returns, no more are reported
// as acknowledged, so the caller can send its last acknowledgements. It is safe to repeat, but must not
// overlap a call of Add.
func (f *Feed) Close() {
	f.end()
	if queue := f.dispatcher.queue; queue != nil {
		queue.DropTakenBack()
	}
	f.unfinished.Wait()
}

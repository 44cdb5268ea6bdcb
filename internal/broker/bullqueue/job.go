package bullqueue

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/transports"
)

const (
	// minIDBytes is longer than the name of any of a queue's own keys, which share a namespace with its jobs.
	minIDBytes = 20
	// replayMark comes between an event's id and the replay's number, in the id of a replay's job.
	replayMark     = "-replay-"
	base64Encoding = "base64"
)

// Job is the fields of a job's hash that differ between jobs. Data and Options are JSON.
type Job struct {
	ID, Name      string
	Data, Options []byte
}

// JobOptions is the field opts of a job, which a worker sees as job.opts.
type JobOptions struct {
	Attempts int      `json:"attempts"`
	Backoff  *Backoff `json:"backoff,omitempty"`
	Priority int      `json:"priority,omitempty"`
	// IsRetriedFirst has a worker put a failed job back at the front of its queue, so that no later job overtakes it.
	// BullMQ's own clients would also add the job at the front. Ours does not.
	IsRetriedFirst bool `json:"lifo,omitempty"`
	// RemoveOnComplete and RemoveOnFail are how many such jobs are kept.
	RemoveOnComplete *int `json:"removeOnComplete,omitempty"`
	RemoveOnFail     *int `json:"removeOnFail,omitempty"`

	// BullMQ passes these on without knowing them.
	Headers  map[string]string `json:"headers"`
	Encoding string            `json:"encoding,omitempty"`
}

// Backoff is the wait before a failed job is tried again.
type Backoff struct {
	Type              string `json:"type"`
	DelayMilliseconds int64  `json:"delay"`
}

// NewJob returns the job for a message. A worker parses every job's data as JSON, and one that cannot is stuck on the
// job. So any other payload becomes a JSON string, in base64.
func NewJob(m transports.Message, options JobOptions) (job Job, err error) {
	headers := m.Message.Metadata
	job = Job{ID: m.Message.UUID, Name: headers[outbox.HeaderEventType], Data: m.Message.Payload}
	if len(job.ID) < minIDBytes || strings.Contains(job.ID, ":") {
		return job, errors.New("its id cannot name a job; use a UUID")
	}
	if m.ReplayID != 0 { // BullMQ drops a job whose id it still has.
		job.ID = fmt.Sprint(job.ID, replayMark, m.ReplayID)
	}
	options.Headers = headers
	claimsJSON := outbox.Event{ContentType: headers[outbox.HeaderContentType]}.IsJSON()
	if !claimsJSON || !json.Valid(job.Data) || !utf8.Valid(job.Data) {
		options.Encoding = base64Encoding
		job.Data = append(base64.StdEncoding.AppendEncode([]byte{'"'}, job.Data), '"')
	}
	job.Options, err = json.Marshal(options)
	return job, err
}

// Message undoes [NewJob].
func (j Job) Message() (*message.Message, error) {
	var options JobOptions
	if err := json.Unmarshal(j.Options, &options); err != nil {
		return nil, fmt.Errorf("the options of job %q: %w", j.ID, err)
	}
	payload := j.Data
	if options.Encoding == base64Encoding {
		payload = nil
		if err := json.Unmarshal(j.Data, &payload); err != nil {
			return nil, fmt.Errorf("the data of job %q: %w", j.ID, err)
		}
	}
	id, _, _ := strings.Cut(j.ID, replayMark)
	msg := message.NewMessage(id, payload)
	msg.Metadata = options.Headers
	return msg, nil
}

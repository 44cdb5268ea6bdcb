package kafka

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/internal/support/retry"
)

// A topic that is deleted and created again has a new id, and its offsets start again at 0. Sarama knows a topic by its
// name alone. A member that was at offset 200 would wait for the new topic to grow so far, and skip its first 200 records.
//
// So a member reads the topic's id before it joins, and commits that id along with each offset. It asks for the id every
// second, and leaves the group when it has changed. Whoever is assigned a partition whose offset was committed with
// another id starts at the oldest record. A member also leaves when partitions are added, which has the group assign them.

// topicCheckInterval is shorter than the two seconds for which sarama pauses a partition whose topic is unknown, so
// that a member leaves before it reads from the middle of the new topic.
const topicCheckInterval = time.Second

// errTopicChanged ends a membership that should be followed by another at once.
var errTopicChanged = errors.New("the topic has changed")

// topicState is what can change about a topic under its readers.
type topicState struct {
	// id is zero before version 2.8 of Kafka or of the protocol.
	id         sarama.Uuid
	partitions int
}

// readTopicState asks a group's coordinator about a topic, without creating it.
func readTopicState(client sarama.Client, group, topic string) (topicState, error) {
	request := sarama.NewMetadataRequest(client.Config().Version, []string{topic})
	request.AllowAutoTopicCreation = false
	response, err := askCoordinator(client, group, (*sarama.Broker).GetMetadata, request)
	switch {
	case err != nil:
		return topicState{}, err
	case len(response.Topics) != 1:
		return topicState{}, sarama.ErrIncompleteResponse
	case !errors.Is(response.Topics[0].Err, sarama.ErrNoError):
		return topicState{}, response.Topics[0].Err
	}
	return topicState{id: response.Topics[0].Uuid, partitions: len(response.Topics[0].Partitions)}, nil
}

// awaitChange returns an errTopicChanged once the topic is no longer in this state, or nil when ctx ends. It passes over
// a failed request, since the member's heartbeats to the same broker report an outage.
func (known topicState) awaitChange(ctx context.Context, client sarama.Client, group, topic string) error {
	for retry.Sleep(ctx, topicCheckInterval) {
		switch current, err := readTopicState(client, group, topic); {
		case errors.Is(err, sarama.ErrUnknownTopicOrPartition):
			return fmt.Errorf("%w: it was deleted", errTopicChanged)
		case err != nil:
		case current.id != known.id:
			return fmt.Errorf("%w: it was deleted and created again", errTopicChanged)
		case current.partitions != known.partitions:
			return fmt.Errorf("%w: it has %d partitions, and had %d", errTopicChanged, current.partitions, known.partitions)
		}
	}
	return nil
}

const commitNotePrefix = "outbox-topic-id:"

// commitNote returns the metadata to commit with an offset of this topic.
func (known topicState) commitNote() string {
	if known.id == (sarama.Uuid{}) {
		return ""
	}
	return commitNotePrefix + known.id.String()
}

// disowns reports whether an offset was committed for an earlier topic of the same name. An offset that has no id with
// it, as when an operator has set it, is trusted.
func (known topicState) disowns(committed *sarama.OffsetFetchResponseBlock) bool {
	note := known.commitNote()
	return note != "" && strings.HasPrefix(committed.Metadata, commitNotePrefix) && committed.Metadata != note
}

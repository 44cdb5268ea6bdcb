package kafka

import (
	"errors"

	"github.com/IBM/sarama"
)

// groupClient is a sarama client that reaches the group's coordinator through a second client. With one client,
// heartbeats would share a connection with the fetches from that broker, and a quota's throttle on the fetches would
// hold the heartbeats up until the member is expelled from the group.
type groupClient struct {
	sarama.Client
	coordinating sarama.Client
}

func (c groupClient) Coordinator(group string) (*sarama.Broker, error) {
	return c.coordinating.Coordinator(group)
}

func (c groupClient) RefreshCoordinator(group string) error {
	return c.coordinating.RefreshCoordinator(group)
}

// askCoordinator sends a request to the broker that coordinates a group. After a failure it closes the connection, so
// that the next request opens another.
func askCoordinator[Request, Response any](
	client sarama.Client, group string, send func(*sarama.Broker, *Request) (*Response, error), request *Request,
) (*Response, error) {
	coordinator, err := client.Coordinator(group)
	if err != nil {
		return nil, err
	}
	response, err := send(coordinator, request)
	if err != nil {
		_ = coordinator.Close() // Close fails if the connection is closed already.
	}
	return response, err
}

// readCommitted returns a group's committed offsets for some partitions of a topic. The offset is -1 where there is none.
func readCommitted(
	client sarama.Client, group, topic string, partitions []int32,
) (map[int32]*sarama.OffsetFetchResponseBlock, error) {
	request := sarama.NewOffsetFetchRequest(client.Config().Version, group, map[string][]int32{topic: partitions})
	response, err := askCoordinator(client, group, (*sarama.Broker).FetchOffset, request)
	if err != nil {
		return nil, err
	}
	if err := response.GroupError(); !errors.Is(err, sarama.ErrNoError) {
		return nil, err
	}
	committed := map[int32]*sarama.OffsetFetchResponseBlock{}
	for _, partition := range partitions {
		block := response.GetBlock(topic, partition)
		if block == nil {
			return nil, sarama.ErrIncompleteResponse
		}
		if !errors.Is(block.Err, sarama.ErrNoError) {
			return nil, block.Err
		}
		committed[partition] = block
	}
	return committed, nil
}

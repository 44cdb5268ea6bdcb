package kafka

import (
	"errors"
	"regexp"
)

var errIllegalName = errors.New(
	`its name is illegal in Kafka, which takes 1 to 249 of a-z, A-Z, 0-9, '.', '_' and '-', but not "." or ".."`)

// renameCure is the advice for a topic whose very name is the problem, so that no change at the broker can help. A
// route is a rule of package routing, which can send a topic under another name.
const renameCure = "correct the topic prefix, or rename the topic in a route, and restart the relay"

var topicPattern = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,249}$`)

func isLegalName(topic string) bool {
	return topicPattern.MatchString(topic) && topic != "." && topic != ".."
}

// Package sqsconn turns an sqs:// URL into a client of the AWS SDK, and a topic into a queue's name. The transport and the
// conformance suite share it.
package sqsconn

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go/logging"

	"github.com/outbox/outbox/internal/support/urls"
)

const fifoSuffix = ".fifo"

var (
	regionName = regexp.MustCompile(`^[a-z][a-z0-9-]*$`)
	// queueName allows for the limit of 80 characters, which counts the suffix.
	queueName = regexp.MustCompile(`^(?:[\w-]{1,75}\.fifo|[\w-]{1,80})$`)
)

var errNoRegion = errors.New("the URL must name a region, as in sqs://eu-west-1; " +
	"an endpoint goes in AWS_ENDPOINT_URL_SQS, and credentials in the SDK's usual variables")

// URL is a parsed SQS URL. Standard and VisibilityTimeout become the fields of the transport's Config.
type URL struct {
	Region            string
	Standard          bool
	VisibilityTimeout time.Duration
}

// ParseURL parses sqs://REGION and its parameters.
func ParseURL(raw string) (URL, error) {
	if err := urls.CheckScheme(raw, "sqs"); err != nil {
		return URL{}, err
	}
	u, err := urls.Parse(raw, "sqs")
	if err != nil || u.Params.Has("endpoint") { // Package urls would advise on hosts and passwords, which this URL has none of.
		return URL{}, errNoRegion
	}
	parsed := URL{Region: strings.ToLower(u.Host)}
	switch {
	case u.User != nil:
		return URL{}, errors.New("the URL takes no login; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use a role")
	case len(u.Hosts) > 1 || !regionName.MatchString(parsed.Region):
		return URL{}, errNoRegion
	case strings.Trim(u.Path, "/") != "":
		return URL{}, errors.New("the URL takes no queue, since each topic has its own; to name one, rename the topic in a route")
	}
	if err := u.AllowOnly("queue_type", "visibility_timeout"); err != nil {
		return URL{}, err
	}
	queueType := strings.ToLower(u.Params.Get("queue_type"))
	if parsed.Standard = queueType == "standard"; u.Params.Has("queue_type") && !parsed.Standard && queueType != "fifo" {
		return URL{}, errors.New("the URL's queue_type must be fifo or standard")
	}
	if u.Params.Has("visibility_timeout") {
		if parsed.VisibilityTimeout, err = time.ParseDuration(u.Params.Get("visibility_timeout")); err != nil {
			return URL{}, errors.New("the URL's visibility_timeout must be a duration with its unit, such as 30s")
		}
	}
	return parsed, nil
}

// NewClient returns a client with the SDK's usual credentials and endpoint. It does not connect. dial may be nil.
func (u URL) NewClient(dial func(ctx context.Context, network, address string) (net.Conn, error)) (*sqs.Client, error) {
	settings, err := config.LoadDefaultConfig(context.Background(), config.WithRegion(u.Region), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, fmt.Errorf("read the AWS settings: %w", err)
	}
	return sqs.NewFromConfig(settings, func(options *sqs.Options) {
		// The SDK's own client is kept, since it has any authority that AWS_CA_BUNDLE names.
		options.HTTPClient = options.HTTPClient.(*awshttp.BuildableClient).WithTransportOptions(func(t *http.Transport) {
			t.MaxIdleConnsPerHost = t.MaxIdleConns // The default of 10 is less than a relay uses at once.
			if dial != nil {
				t.DialContext = dial
			}
		})
	}), nil
}

// QueueName returns the name of a topic's queue.
func QueueName(topic string, isStandard bool) (string, error) {
	name := topic
	if !isStandard {
		name = strings.TrimSuffix(topic, fifoSuffix) + fifoSuffix
	}
	switch {
	case isStandard && strings.HasSuffix(name, fifoSuffix):
		return "", fmt.Errorf("%q names a FIFO queue; take queue_type=standard out of the URL", name)
	case !queueName.MatchString(name):
		return "", fmt.Errorf("%q cannot name a queue, which takes letters, digits, '-' and '_', up to 80 with any .fifo; "+
			"change the topic prefix, or rename the topic in a route", name)
	}
	return name, nil
}

package servers

import (
	"context"
	"fmt"
	"os"
	"slices"
)

// ElasticMQ is a private emulator of Amazon SQS, which keeps its queues in memory.
type ElasticMQ struct {
	*Process
	port int
}

const elasticMQSettings = `include classpath("application.conf")
node-address { host = %[1]q, port = %[2]d }
rest-sqs { bind-hostname = %[1]q, bind-port = %[2]d }
`

// StartElasticMQ starts a server. It takes no settings.
func StartElasticMQ(ctx context.Context, _ ...string) (*ElasticMQ, error) {
	jar, err := Locate("elasticmq/libs/elasticmq-server_*.jar")
	if err != nil {
		return nil, err
	}
	java, err := JavaCommand(jar)
	if err != nil {
		return nil, err
	}
	p, err := newProcess("elasticmq", nil)
	if err != nil {
		return nil, err
	}
	server := &ElasticMQ{Process: p}
	return server, p.Launch(ctx, func() error {
		if err := ReservePorts(ctx, &server.port); err != nil {
			return err
		}
		p.Args = slices.Concat(java, []string{"-Dconfig.file=" + p.Path("elasticmq.conf"), "org.elasticmq.server.Main"})
		p.Ready = Accepting(server.port)
		return os.WriteFile(p.Path("elasticmq.conf"), fmt.Appendf(nil, elasticMQSettings, Loopback, server.port), 0o600)
	})
}

// URL names a region. It reaches this server only under [AWSEnvironment].
func (*ElasticMQ) URL() string { return "sqs://eu-west-1" }

// Endpoint is the server's address, as the AWS SDK takes it.
func (s *ElasticMQ) Endpoint() string { return "http://" + Address(s.port) }

// AWSEnvironment returns the variables that send the AWS SDK to an endpoint and nowhere else, with dummy credentials,
// whatever the developer's own settings are.
func AWSEnvironment(endpoint string) map[string]string {
	return map[string]string{
		"AWS_ENDPOINT_URL": endpoint, "AWS_ENDPOINT_URL_SQS": endpoint, "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
		"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": Password, "AWS_SESSION_TOKEN": "",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_PROFILE": "", "AWS_DEFAULT_PROFILE": "",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	}
}

package servers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/IBM/sarama"
)

// Kafka is a private Apache Kafka: one KRaft node that is broker and controller.
// The user "outbox" can log in with PLAIN and both SCRAM mechanisms. OAUTHBEARER takes
// any unsigned JWT that has a subject and has not expired.
type Kafka struct {
	*Process
	id                                      int
	port, saslPort, tlsPort, controllerPort int
}

// StartKafka starts a node. Settings are lines of server.properties.
func StartKafka(ctx context.Context, settings ...string) (*Kafka, error) {
	server := &Kafka{id: 1}
	if err := server.reservePorts(ctx); err != nil {
		return nil, err
	}
	return server, server.start(ctx, []*Kafka{server}, settings)
}

func (s *Kafka) reservePorts(ctx context.Context) error {
	return reservePorts(ctx, &s.port, &s.saslPort, &s.tlsPort, &s.controllerPort)
}

func (s *Kafka) start(ctx context.Context, cluster []*Kafka, settings []string) error {
	jar, err := locate("kafka/libs/kafka_2.13-*.jar")
	if err != nil {
		return err
	}
	jvm, err := javaCommand(jar)
	if err != nil {
		return err
	}
	p, err := newProcess("kafka", nil)
	if err != nil {
		return err
	}
	s.Process = p
	p.args = slices.Concat(jvm, []string{"kafka.Kafka", p.path("server.properties")})
	p.ready = s.ready
	return p.launch(ctx, func() error {
		properties := s.properties(cluster) + strings.Join(settings, "\n")
		if err := errors.Join(p.writeCertificate(), p.write("server.properties", properties)); err != nil {
			return err
		}
		return p.run(ctx, slices.Concat(jvm, []string{"kafka.tools.StorageTool", "format",
			"--cluster-id", "b3V0Ym94LXRlc3Qta2Fma2", "--config", p.path("server.properties"),
			"--add-scram", "SCRAM-SHA-256=[name=outbox,password=" + Password + "]",
			"--add-scram", "SCRAM-SHA-512=[name=outbox,password=" + Password + "]"})...)
	})
}

func (s *Kafka) properties(cluster []*Kafka) string {
	var voters []string
	for _, node := range cluster {
		voters = append(voters, fmt.Sprint(node.id, "@", address(node.controllerPort)))
	}
	listeners := fmt.Sprintf("PLAINTEXT://%s,SASL_PLAINTEXT://%s,SASL_SSL://%s", s.Address(), s.SASLAddress(), s.TLSAddress())
	properties := fmt.Sprintf(`
process.roles=broker,controller
node.id=%[5]d
controller.quorum.voters=%[6]s
controller.listener.names=CONTROLLER
listeners=%[2]s,CONTROLLER://%[1]s
advertised.listeners=%[2]s
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
ssl.keystore.type=PEM
ssl.keystore.location=%[3]s
log.dirs=%[4]s
num.partitions=4
offsets.topic.replication.factor=1
offsets.topic.num.partitions=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
group.initial.rebalance.delay.ms=0
broker.heartbeat.interval.ms=500
broker.session.timeout.ms=6000
log.cleaner.dedupe.buffer.size=4194304
`, address(s.controllerPort), listeners, s.path(bundleFile), s.path("data"), s.id, strings.Join(voters, ","))
	const module = "listener.name.%s.%s.sasl.jaas.config=org.apache.kafka.common.security.%s;\n"
	var logins strings.Builder
	for _, listener := range []string{"sasl_plaintext", "sasl_ssl"} {
		fmt.Fprintf(&logins, module, listener, "plain", fmt.Sprintf("plain.PlainLoginModule required user_outbox=%q", Password))
		fmt.Fprintf(&logins, module, listener, "scram-sha-256", "scram.ScramLoginModule required")
		fmt.Fprintf(&logins, module, listener, "scram-sha-512", "scram.ScramLoginModule required")
		fmt.Fprintf(&logins, module, listener, "oauthbearer",
			`oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"`)
	}
	return properties + logins.String()
}

func (s *Kafka) ready(ctx context.Context) error {
	if err := accepting(s.port)(ctx); err != nil {
		return err
	}
	admin, err := s.Admin()
	if err != nil {
		return err
	}
	defer admin.Close()
	brokers, _, err := admin.DescribeCluster()
	if err == nil && len(brokers) == 0 {
		return errors.New("the broker has not registered yet")
	}
	return err
}

// Address is the listener without TLS or authentication.
func (s *Kafka) Address() string { return address(s.port) }

// SASLAddress is the listener with SASL and without TLS.
func (s *Kafka) SASLAddress() string { return address(s.saslPort) }

// TLSAddress is the listener with SASL over TLS.
func (s *Kafka) TLSAddress() string { return address(s.tlsPort) }

// URL connects without TLS or authentication.
func (s *Kafka) URL() string { return "kafka://" + s.Address() }

// Admin returns a new admin client, which the caller closes.
func (s *Kafka) Admin() (sarama.ClusterAdmin, error) {
	return sarama.NewClusterAdmin([]string{s.Address()}, sarama.NewConfig())
}

package kafkatest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/IBM/sarama"

	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// Server is a private Apache Kafka: one KRaft node that is broker and controller.
// The user "outbox" can log in with PLAIN and both SCRAM mechanisms. OAUTHBEARER takes
// any unsigned JWT that has a subject and has not expired.
type Server struct {
	*servers.Process
	id                                      int
	port, saslPort, tlsPort, controllerPort int
}

// Start starts a node. Settings are lines of server.properties.
func Start(ctx context.Context, settings ...string) (*Server, error) {
	server := &Server{id: 1}
	if err := server.reservePorts(ctx); err != nil {
		return nil, err
	}
	return server, server.start(ctx, []*Server{server}, settings)
}

func (s *Server) reservePorts(ctx context.Context) error {
	return servers.ReservePorts(ctx, &s.port, &s.saslPort, &s.tlsPort, &s.controllerPort)
}

func (s *Server) start(ctx context.Context, cluster []*Server, settings []string) error {
	if err := testenv.RefuseIfShort(); err != nil {
		return err
	}
	jar, err := servers.Locate("kafka/libs/kafka_2.13-*.jar")
	if err != nil {
		return err
	}
	jvm, err := servers.JavaCommand(jar)
	if err != nil {
		return err
	}
	p, err := servers.NewProcess("kafka")
	if err != nil {
		return err
	}
	s.Process = p
	p.Args = slices.Concat(jvm, []string{"kafka.Kafka", p.Path("server.properties")})
	p.Ready = s.ready
	return p.Launch(ctx, func() error {
		properties := s.properties(cluster) + strings.Join(settings, "\n")
		if err := errors.Join(p.WriteCertificate(), p.Write("server.properties", properties)); err != nil {
			return err
		}
		return p.Run(ctx, slices.Concat(jvm, []string{"kafka.tools.StorageTool", "format",
			"--cluster-id", "b3V0Ym94LXRlc3Qta2Fma2", "--config", p.Path("server.properties"),
			"--add-scram", "SCRAM-SHA-256=[name=outbox,password=" + servers.Password + "]",
			"--add-scram", "SCRAM-SHA-512=[name=outbox,password=" + servers.Password + "]"})...)
	})
}

func (s *Server) properties(cluster []*Server) string {
	var voters []string
	for _, node := range cluster {
		voters = append(voters, fmt.Sprint(node.id, "@", servers.Address(node.controllerPort)))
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
`, servers.Address(s.controllerPort), listeners, s.BundleFile(), s.Path("data"), s.id, strings.Join(voters, ","))
	const module = "listener.name.%s.%s.sasl.jaas.config=org.apache.kafka.common.security.%s;\n"
	plainLogin := fmt.Sprintf("plain.PlainLoginModule required user_outbox=%q", servers.Password)
	var logins strings.Builder
	for _, listener := range []string{"sasl_plaintext", "sasl_ssl"} {
		fmt.Fprintf(&logins, module, listener, "plain", plainLogin)
		fmt.Fprintf(&logins, module, listener, "scram-sha-256", "scram.ScramLoginModule required")
		fmt.Fprintf(&logins, module, listener, "scram-sha-512", "scram.ScramLoginModule required")
		fmt.Fprintf(&logins, module, listener, "oauthbearer",
			`oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker"`)
	}
	return properties + logins.String()
}

func (s *Server) ready(ctx context.Context) error {
	if err := servers.Accepting(s.port)(ctx); err != nil {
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
func (s *Server) Address() string { return servers.Address(s.port) }

// SASLAddress is the listener with SASL and without TLS.
func (s *Server) SASLAddress() string { return servers.Address(s.saslPort) }

// TLSAddress is the listener with SASL over TLS.
func (s *Server) TLSAddress() string { return servers.Address(s.tlsPort) }

// URL connects without TLS or authentication.
func (s *Server) URL() string { return "kafka://" + s.Address() }

// Admin returns a new admin client, which the caller closes.
func (s *Server) Admin() (sarama.ClusterAdmin, error) {
	return sarama.NewClusterAdmin([]string{s.Address()}, sarama.NewConfig())
}

package rabbitmqtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

// Server is a private RabbitMQ node, with a private Erlang port mapper that only the other nodes of its cluster share.
type Server struct {
	*servers.Process
	epmd                      *servers.Process
	scripts, node             string
	port, tlsPort, mapperPort int
}

// Start starts a node. Settings are lines of rabbitmq.conf.
func Start(ctx context.Context, settings ...string) (*Server, error) {
	return startRabbitMQ(ctx, nil, 1, settings)
}

// startRabbitMQ starts the node with this number. The argument first is the first node of its
// cluster, whose port mapper it shares. If first is nil, the node gets a port mapper of its own.
func startRabbitMQ(ctx context.Context, first *Server, number int, settings []string) (*Server, error) {
	if err := testenv.RefuseIfShort(); err != nil {
		return nil, err
	}
	// The program is not taken from PATH, since Debian puts a wrapper there that switches to the system's node.
	program, err := servers.Locate("rabbitmq-server/lib/rabbitmq/sbin/rabbitmq-server", "/usr/lib/rabbitmq/bin/rabbitmq-server")
	if err != nil {
		return nil, err
	}
	mapper, err := servers.Locate("rabbitmq-server/bin/epmd", "epmd")
	if err != nil {
		return nil, err
	}
	server := &Server{scripts: filepath.Dir(program), node: fmt.Sprintf("outbox%d@localhost", number)}
	var distributionPort int
	if err := servers.ReservePorts(ctx, &server.port, &server.tlsPort, &server.mapperPort, &distributionPort); err != nil {
		return nil, err
	}
	if first != nil {
		server.mapperPort = first.mapperPort
	} else if server.epmd, err = startPortMapper(ctx, mapper, server.mapperPort); err != nil {
		return nil, err
	}
	p, err := servers.NewProcess("rabbitmq")
	if err != nil {
		return nil, errors.Join(err, server.closeMapper())
	}
	server.Process = p
	// RabbitMQ's start script forks the Erlang runtime, which would outlive the script. So a shell
	// wraps the script: if this program dies, the shell gets SIGTERM and kills the whole process group.
	p.Args = []string{"sh", "-c", `trap 'kill -KILL 0' TERM; "$0" & wait`, program}
	p.OrphanSignal = syscall.SIGTERM
	const erlangFlags = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
	p.Env = []string{
		"PATH=" + filepath.Dir(mapper) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + p.Dir,
		"ERL_EPMD_PORT=" + strconv.Itoa(server.mapperPort),
		"RABBITMQ_NODENAME=" + server.node,
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(distributionPort),
		"RABBITMQ_CONFIG_FILE=" + p.Path("rabbitmq.conf"),
		"RABBITMQ_CONF_ENV_FILE=" + p.Path("rabbitmq-env.conf"),
		"RABBITMQ_MNESIA_BASE=" + p.Path("data"),
		"RABBITMQ_LOG_BASE=" + p.Path("log"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + p.Path("enabled_plugins"),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + erlangFlags,
		"RABBITMQ_CTL_ERL_ARGS=" + erlangFlags,
	}
	p.Ready = func(context.Context) error {
		conn, err := amqp.Dial(server.URL())
		if err != nil {
			return err
		}
		return conn.Close()
	}
	err = p.Launch(ctx, func() error {
		config := fmt.Sprintf(`
listeners.tcp.1 = %s
listeners.ssl.1 = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
ssl_options.verify = verify_none
default_user = outbox
default_pass = %s
log.console = true
`, server.Address(), servers.Address(server.tlsPort), p.CertificateFile(), p.KeyFile(), servers.Password)
		return errors.Join(
			p.WriteCertificate(),
			p.Write("enabled_plugins", "[]."),
			p.Write(".erlang.cookie", servers.Password),
			p.Write("rabbitmq.conf", config+strings.Join(settings, "\n")+"\n"),
		)
	})
	if err != nil {
		return nil, errors.Join(err, server.closeMapper())
	}
	return server, nil
}

func startPortMapper(ctx context.Context, program string, port int) (*servers.Process, error) {
	p, err := servers.NewProcess("epmd")
	if err != nil {
		return nil, err
	}
	p.Args = []string{program, "-address", servers.Loopback, "-port", strconv.Itoa(port)}
	p.Ready = servers.Accepting(port)
	return p, p.Launch(ctx, func() error { return nil })
}

// Address is the host and port without TLS.
func (s *Server) Address() string { return servers.Address(s.port) }

// URL connects with a password and without TLS.
func (s *Server) URL() string {
	return fmt.Sprintf("amqp://outbox:%s@%s/", servers.Password, s.Address())
}

// TLSURL is the URL of the TLS listener. It has no query parameters, so the caller adds those for the certificate.
func (s *Server) TLSURL() string {
	return fmt.Sprintf("amqps://outbox:%s@%s/", servers.Password, servers.Address(s.tlsPort))
}

// Control runs rabbitmqctl against this node.
func (s *Server) Control(ctx context.Context, args ...string) error {
	return s.Run(ctx, append([]string{filepath.Join(s.scripts, "rabbitmqctl")}, args...)...)
}

// CheckSaved returns nil once a quorum queue whose name contains name would survive a kill.
// RabbitMQ saves its list of quorum queues about half a second after it confirms a new queue.
func (s *Server) CheckSaved(name string) error {
	saved, err := os.ReadFile(s.Path(filepath.Join("data", s.node, "quorum", s.node, "names.dets")))
	if err == nil && !strings.Contains(string(saved), name) {
		return fmt.Errorf("queue %s is not on disk", name)
	}
	return err
}

// Close kills the node and its port mapper, and removes their directories.
func (s *Server) Close() error { return errors.Join(s.Process.Close(), s.closeMapper()) }

func (s *Server) closeMapper() error {
	if s.epmd == nil {
		return nil
	}
	return s.epmd.Close()
}

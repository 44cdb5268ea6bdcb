package servers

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
)

// RabbitMQ is a private RabbitMQ node, with an Erlang port mapper of its own.
type RabbitMQ struct {
	*Process
	epmd                      *Process
	scripts, node             string
	port, tlsPort, mapperPort int
}

// StartRabbitMQ starts a node. Settings are lines of rabbitmq.conf.
func StartRabbitMQ(ctx context.Context, settings ...string) (*RabbitMQ, error) {
	return startRabbitMQ(ctx, nil, 1, settings)
}

// startRabbitMQ shares the port mapper of the cluster's first node, if there is one.
func startRabbitMQ(ctx context.Context, first *RabbitMQ, number int, settings []string) (*RabbitMQ, error) {
	// Not from PATH: Debian puts a wrapper there that switches to the system's node.
	program, err := locate("rabbitmq-server/lib/rabbitmq/sbin/rabbitmq-server", "/usr/lib/rabbitmq/bin/rabbitmq-server")
	if err != nil {
		return nil, err
	}
	mapper, err := locate("rabbitmq-server/bin/epmd", "epmd")
	if err != nil {
		return nil, err
	}
	server := &RabbitMQ{scripts: filepath.Dir(program), node: fmt.Sprintf("outbox%d@localhost", number)}
	var distributionPort int
	if err := reservePorts(ctx, &server.port, &server.tlsPort, &server.mapperPort, &distributionPort); err != nil {
		return nil, err
	}
	if first != nil {
		server.mapperPort = first.mapperPort
	} else if server.epmd, err = startPortMapper(ctx, mapper, server.mapperPort); err != nil {
		return nil, err
	}
	p, err := newProcess("rabbitmq", nil)
	if err != nil {
		return nil, errors.Join(err, server.closeMapper())
	}
	server.Process = p
	// The start script forks the runtime, which would outlive it. If this program
	// dies, the wrapper takes the whole process group down.
	p.args = []string{"sh", "-c", `trap 'kill -KILL 0' TERM; "$0" & wait`, program}
	p.orphaned = syscall.SIGTERM
	const erlangFlags = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
	p.env = []string{
		"PATH=" + filepath.Dir(mapper) + string(os.PathListSeparator) + os.Getenv("PATH"),
		"HOME=" + p.Dir,
		"ERL_EPMD_PORT=" + strconv.Itoa(server.mapperPort),
		"RABBITMQ_NODENAME=" + server.node,
		"RABBITMQ_DIST_PORT=" + strconv.Itoa(distributionPort),
		"RABBITMQ_CONFIG_FILE=" + p.path("rabbitmq.conf"),
		"RABBITMQ_CONF_ENV_FILE=" + p.path("rabbitmq-env.conf"),
		"RABBITMQ_MNESIA_BASE=" + p.path("data"),
		"RABBITMQ_LOG_BASE=" + p.path("log"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + p.path("enabled_plugins"),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=" + erlangFlags,
		"RABBITMQ_CTL_ERL_ARGS=" + erlangFlags,
	}
	p.ready = func(context.Context) error {
		conn, err := amqp.Dial(server.URL())
		if err != nil {
			return err
		}
		return conn.Close()
	}
	err = p.launch(ctx, func() error {
		return errors.Join(p.writeCertificate(), p.write("enabled_plugins", "[]."), p.write(".erlang.cookie", Password), p.write("rabbitmq.conf", fmt.Sprintf(`
listeners.tcp.1 = %s
listeners.ssl.1 = %s
ssl_options.certfile = %s
ssl_options.keyfile = %s
ssl_options.verify = verify_none
default_user = outbox
default_pass = %s
log.console = true
%s
`, server.Address(), address(server.tlsPort), p.CertificateFile(), p.KeyFile(), Password, strings.Join(settings, "\n"))))
	})
	if err != nil {
		return nil, errors.Join(err, server.closeMapper())
	}
	return server, nil
}

func startPortMapper(ctx context.Context, program string, port int) (*Process, error) {
	p, err := newProcess("epmd", nil)
	if err != nil {
		return nil, err
	}
	p.args = []string{program, "-address", loopback, "-port", strconv.Itoa(port)}
	p.ready = accepting(port)
	return p, p.launch(ctx, func() error { return nil })
}

// Address is the host and port without TLS.
func (s *RabbitMQ) Address() string { return address(s.port) }

// URL connects with a password and without TLS.
func (s *RabbitMQ) URL() string { return fmt.Sprintf("amqp://outbox:%s@%s/", Password, s.Address()) }

// TLSURL is the TLS listener. It has no TLS parameters.
func (s *RabbitMQ) TLSURL() string {
	return fmt.Sprintf("amqps://outbox:%s@%s/", Password, address(s.tlsPort))
}

// Control runs rabbitmqctl against this node.
func (s *RabbitMQ) Control(ctx context.Context, args ...string) error {
	return s.run(ctx, append([]string{filepath.Join(s.scripts, "rabbitmqctl")}, args...)...)
}

// CheckSaved returns nil once a quorum queue with this in its name would survive a kill.
// RabbitMQ saves its list of them about half a second after it confirms a new one.
func (s *RabbitMQ) CheckSaved(name string) error {
	saved, err := os.ReadFile(s.path(filepath.Join("data", s.node, "quorum", s.node, "names.dets")))
	if err == nil && !strings.Contains(string(saved), name) {
		return fmt.Errorf("queue %s is not on disk", name)
	}
	return err
}

// Close kills the node and its port mapper, and removes their directories.
func (s *RabbitMQ) Close() error { return errors.Join(s.Process.Close(), s.closeMapper()) }

func (s *RabbitMQ) closeMapper() error {
	if s.epmd == nil {
		return nil
	}
	return s.epmd.Close()
}

package redistest

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/testing/servers"
)

// Server is a private Redis server that syncs every write before it answers.
type Server struct {
	*servers.Process
	port, tlsPort int
}

// Start starts a server. Settings are lines of redis.conf.
func Start(ctx context.Context, settings ...string) (*Server, error) {
	return startRedis(ctx, "redis-server", nil, settings)
}

// StartValkey is [Start] for Valkey.
func StartValkey(ctx context.Context, settings ...string) (*Server, error) {
	return startRedis(ctx, "valkey-server", nil, settings)
}

func startRedis(ctx context.Context, name string, flags, settings []string) (*Server, error) {
	program, err := servers.Locate(name+"/bin/"+name, name)
	if err != nil {
		return nil, err
	}
	p, err := servers.NewProcess("redis")
	if err != nil {
		return nil, err
	}
	server := &Server{Process: p}
	p.Args = append([]string{program, p.Path("redis.conf")}, flags...)
	p.Ready = func(ctx context.Context) error {
		if err := servers.Accepting(server.port)(ctx); err != nil {
			return err
		}
		client := server.Client()
		defer client.Close()
		return client.Ping(ctx).Err()
	}
	return server, p.Launch(ctx, func() error {
		if err := servers.ReservePorts(ctx, &server.port, &server.tlsPort); err != nil {
			return err
		}
		if err := p.WriteCertificate(); err != nil {
			return err
		}
		config := fmt.Sprintf(`
bind %s
port %d
tls-port %d
tls-cert-file %[4]q
tls-ca-cert-file %[4]q
tls-key-file %[5]q
requirepass %[6]s
masterauth %[6]s
repl-diskless-sync-delay 0
save ""
appendonly yes
appendfsync always
`, servers.Loopback, server.port, server.tlsPort, p.CertificateFile(), p.KeyFile(), servers.Password)
		return p.Write("redis.conf", config+strings.Join(settings, "\n")+"\n")
	})
}

// Address is the host and port without TLS.
func (s *Server) Address() string { return servers.Address(s.port) }

// URL connects with a password and without TLS.
func (s *Server) URL() string { return fmt.Sprintf("redis://:%s@%s", servers.Password, s.Address()) }

// TLSURL is the URL of the TLS listener, which demands a client certificate. It has no query
// parameters, so the caller adds those for the certificates.
func (s *Server) TLSURL() string {
	return fmt.Sprintf("rediss://:%s@%s", servers.Password, servers.Address(s.tlsPort))
}

// ReplicaOf is the setting that makes another server a replica of this one.
func (s *Server) ReplicaOf() string { return fmt.Sprintf("replicaof %s %d", servers.Loopback, s.port) }

// Client returns a new client, which the caller closes.
func (s *Server) Client() *redis.Client {
	return redis.NewClient(&redis.Options{Addr: s.Address(), Password: servers.Password})
}

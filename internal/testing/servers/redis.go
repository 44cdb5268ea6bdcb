package servers

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Redis is a private Redis server that syncs every write before it answers.
type Redis struct {
	*Process
	port, tlsPort int
}

// StartRedis starts a server. Settings are lines of redis.conf.
func StartRedis(ctx context.Context, settings ...string) (*Redis, error) {
	return startRedis(ctx, "redis-server", nil, settings)
}

// StartValkey is [StartRedis] for Valkey.
func StartValkey(ctx context.Context, settings ...string) (*Redis, error) {
	return startRedis(ctx, "valkey-server", nil, settings)
}

func startRedis(ctx context.Context, name string, flags, settings []string) (*Redis, error) {
	program, err := locate(name+"/bin/"+name, name)
	if err != nil {
		return nil, err
	}
	p, err := newProcess("redis", nil)
	if err != nil {
		return nil, err
	}
	server := &Redis{Process: p}
	p.args = append([]string{program, p.path("redis.conf")}, flags...)
	p.ready = func(ctx context.Context) error {
		if err := accepting(server.port)(ctx); err != nil {
			return err
		}
		client := server.Client()
		defer client.Close()
		return client.Ping(ctx).Err()
	}
	return server, p.launch(ctx, func() error {
		if err := reservePorts(ctx, &server.port, &server.tlsPort); err != nil {
			return err
		}
		if err := p.writeCertificate(); err != nil {
			return err
		}
		return p.write("redis.conf", fmt.Sprintf(`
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
%[7]s
`, loopback, server.port, server.tlsPort, p.CertificateFile(), p.KeyFile(), Password, strings.Join(settings, "\n")))
	})
}

// Address is the host and port without TLS.
func (s *Redis) Address() string { return address(s.port) }

// URL connects with a password and without TLS.
func (s *Redis) URL() string { return fmt.Sprintf("redis://:%s@%s", Password, s.Address()) }

// TLSURL is the TLS listener, which demands a client certificate. It has no TLS parameters.
func (s *Redis) TLSURL() string { return fmt.Sprintf("rediss://:%s@%s", Password, address(s.tlsPort)) }

// ReplicaOf is the setting that makes another server a replica of this one.
func (s *Redis) ReplicaOf() string { return fmt.Sprintf("replicaof %s %d", loopback, s.port) }

// Client returns a new client, which the caller closes.
func (s *Redis) Client() *redis.Client {
	return redis.NewClient(&redis.Options{Addr: s.Address(), Password: Password})
}

package primary

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// connectTimeout is how long a hung host delays each new connection before the next host is tried.
	connectTimeout = 5 * time.Second
	// maxConnectTimeout is the longest connect time-out with which a pool still reaches a new primary within 30 s of a
	// failover.
	maxConnectTimeout = 8 * time.Second
)

// Seek gives config the settings that find the primary, where the user has chosen none: a connect time-out and, with
// several hosts, a check that the server takes writes. A single host is accepted even if it is a standby, which can
// still be read.
func Seek(config *pgconn.Config) {
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = connectTimeout
	}
	if config.ValidateConnect == nil && hasSeveralHosts(config) {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
}

// hasSeveralHosts reports whether the settings list more than one server. pgx also uses
// fallbacks to try one server with and without TLS, which do not count.
func hasSeveralHosts(config *pgconn.Config) bool {
	return slices.ContainsFunc(config.Fallbacks, func(other *pgconn.FallbackConfig) bool {
		return other.Host != config.Host || other.Port != config.Port
	})
}

// Config returns the settings for a connection outside the pool, which accepts only the primary.
func (p *Pool) Config(ctx context.Context) (*pgconn.Config, error) {
	config, err := p.ownSettings(ctx)
	if err != nil {
		return nil, err
	}
	config.ValidateConnect = RequireWritable
	if !connectsSoon(config) {
		config.ConnectTimeout = connectTimeout
	}
	return config, nil
}

// ownSettings returns a copy of the pool's settings. For a pgx pool it calls the BeforeConnect hook, which may fetch a
// password that expires. database/sql hides any such hook, so for that kind of pool it copies the settings of the
// newest connection.
func (p *Pool) ownSettings(ctx context.Context) (_ *pgconn.Config, err error) {
	if p.pgx != nil {
		settings := p.pgx.Config()
		if settings.BeforeConnect != nil {
			err = settings.BeforeConnect(ctx, settings.ConnConfig)
		}
		return &settings.ConnConfig.Config, err
	}
	if p.lastConfig.Load() == nil {
		if err := p.Use(ctx, func(*pgx.Conn) error { return nil }); err != nil {
			return nil, err
		}
	}
	return p.lastConfig.Load().Copy(), nil
}

func connectsSoon(config *pgconn.Config) bool {
	return config.ConnectTimeout > 0 && config.ConnectTimeout <= maxConnectTimeout
}

// Advise logs, once, the parameters that the pool lacks to follow a failover.
func (p *Pool) Advise(ctx context.Context, logger *slog.Logger) {
	config, err := p.ownSettings(ctx)
	if err != nil {
		return // The calls that use the pool meet the same error, and report it.
	}
	p.advised.Do(func() {
		var lacking []string
		if config.ValidateConnect == nil && hasSeveralHosts(config) {
			lacking = append(lacking, "target_session_attrs=read-write")
		}
		if !connectsSoon(config) {
			lacking = append(lacking, "connect_timeout=5")
		}
		// Several hosts show that the user plans for a failover, so the advice is a warning. A single host may have no
		// standby at all.
		level := slog.LevelInfo
		if hasSeveralHosts(config) {
			level = slog.LevelWarn
		}
		if len(lacking) > 0 {
			logger.Log(ctx, level, "outbox: to follow a failover within 30 s, the pool's connection string needs more parameters",
				"add", strings.Join(lacking, "&"))
		}
	})
}

package cli

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"log/slog"
	"net"
	"net/http"
	"net/url"

	"github.com/urfave/cli/v3"

	"github.com/outbox/outbox/console"
	"github.com/outbox/outbox/internal/support/urls"
)

// minPasswordLength is long, since nothing limits how often a password can be tried.
const minPasswordLength = 12

// consoleGate decides who gets into the console that the command serves, and what they may do there.
type consoleGate struct {
	password   string
	isLoopback bool
	allowed    console.Access
	logger     *slog.Logger
}

func newConsoleGate(command *cli.Command, address net.Addr, logger *slog.Logger) (consoleGate, error) {
	gate := consoleGate{
		password: command.String("console-password"), isLoopback: address.(*net.TCPAddr).IP.IsLoopback(), logger: logger,
		allowed: console.Access{
			MayLook: true, MaySeePayloads: command.Bool("console-payloads"), MayAct: !command.Bool("console-read-only"),
		},
	}
	switch {
	case gate.password == "" && !gate.isLoopback:
		return gate, usagef("the console listens beyond loopback only with a password; " +
			"set OUTBOX_CONSOLE_PASSWORD, or listen on 127.0.0.1")
	case gate.password != "" && len(gate.password) < minPasswordLength:
		return gate, usagef("the console's password needs at least %d characters", minPasswordLength)
	}
	return gate, nil
}

// guard refuses a foreign host name on loopback. Any web page could otherwise point a name of its own at 127.0.0.1, and
// so read the console as a part of its own site.
func (g consoleGate) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, password, hasPassword := r.BasicAuth()
		given, wanted := sha256.Sum256([]byte(password)), sha256.Sum256([]byte(g.password))
		switch {
		case g.isLoopback && !urls.IsLoopback((&url.URL{Host: r.Host}).Hostname()):
			http.Error(w, "This console answers only to localhost or 127.0.0.1. Have a proxy send one of those as the Host.",
				http.StatusMisdirectedRequest)
		case g.password != "" && subtle.ConstantTimeCompare(given[:], wanted[:]) != 1:
			if hasPassword { // The user's name is left out, since a password is sometimes typed there.
				g.logger.WarnContext(r.Context(), "outbox: the console was given a wrong password", "address", r.RemoteAddr)
			}
			w.Header().Set("WWW-Authenticate", `Basic realm="outbox console", charset="UTF-8"`)
			http.Error(w, "Give your own name as the user, and the console's password.", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// access is for a request that has passed the guard. Its actor is only what the visitor claims.
func (g consoleGate) access(r *http.Request) console.Access {
	access := g.allowed
	name, _, _ := r.BasicAuth()
	if access.Actor = cmp.Or(name, "anonymous"); g.password == "" {
		access.Actor = "local"
	}
	return access
}

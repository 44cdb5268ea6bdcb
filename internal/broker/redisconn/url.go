package redisconn

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/outbox/outbox/internal/support/urls"
)

const sentinelSuffix = "+sentinel"

// Schemes are the schemes that a Redis or Valkey URL may have. "valkey" means the same as "redis".
var Schemes = []string{
	"redis", "rediss", "valkey", "valkeys", "redis+sentinel", "rediss+sentinel", "valkey+sentinel", "valkeys+sentinel",
}

// IsURL reports whether a URL has one of the [Schemes].
func IsURL(raw string) bool { return slices.Contains(Schemes, urls.Scheme(raw)) }

// URL is a parsed Redis URL.
type URL struct {
	// Addresses are the URL's hosts with their ports. They are Sentinels if MasterName is set, and otherwise servers.
	Addresses []string
	// Options hold the login, database and TLS settings for the servers. Their Addr is the first of Addresses.
	Options redis.Options
	// MasterName is the name under which the Sentinels monitor the primary.
	MasterName string
	// SentinelUsername and SentinelPassword are the Sentinels' own login.
	SentinelUsername, SentinelPassword string

	Durability
	// MaxLen and TrimAcknowledged become the fields of redisstreams.Config with the same names.
	MaxLen           int
	TrimAcknowledged bool
}

// ParseURL parses a URL with one of the [Schemes]. Its errors never quote a password.
func ParseURL(raw string) (URL, error) {
	u, err := urls.Parse(raw, Schemes...)
	if err != nil {
		return URL{}, err
	}
	return ReadURL(u, "max_len", "trim")
}

// ReadURL reads the servers, the login and the durability from a URL, which may also have the caller's own parameters.
func ReadURL(u *urls.URL, ownParameters ...string) (parsed URL, err error) {
	parsed.Addresses = u.Addresses(6379)
	known := slices.Concat(ownParameters, []string{"wait_replicas", "wait_disk"})
	database := strings.Trim(u.Path, "/")
	if strings.HasSuffix(u.Scheme, sentinelSuffix) {
		known = append(known, "sentinel_username", "sentinel_password")
		parsed.Addresses = u.Addresses(26379)
		parsed.MasterName, database, _ = strings.Cut(database, "/") // The path is /name or /name/database.
		if parsed.MasterName == "" {
			return URL{}, fmt.Errorf("the URL lacks the name that the Sentinels monitor; write %s://host/mymaster", u.Scheme)
		}
	} else if u.Params.Has("sentinel_password") {
		return URL{}, fmt.Errorf("sentinel_password goes only with the scheme %s+sentinel://", u.Scheme)
	}
	if err := parsed.readParameters(u, known); err != nil {
		return URL{}, err
	}
	parsed.Options, err = serverOptions(u, database)
	parsed.Options.Addr = parsed.Addresses[0]
	return parsed, err
}

func (parsed *URL) readParameters(u *urls.URL, known []string) (err error) {
	if err := u.Allow(known...); err != nil {
		return err
	}
	parsed.SentinelUsername, parsed.SentinelPassword = u.Params.Get("sentinel_username"), u.Params.Get("sentinel_password")
	if parsed.SentinelUsername != "" && parsed.SentinelPassword == "" {
		return errors.New("the URL has sentinel_username and no sentinel_password; give both")
	}
	if u.Params.Has("wait_disk") {
		if parsed.WaitDisk, err = strconv.ParseBool(u.Params.Get("wait_disk")); err != nil {
			return errors.New(`the URL parameter "wait_disk" must be true or false`)
		}
	}
	parsed.TrimAcknowledged = u.Params.Has("trim")
	if parsed.TrimAcknowledged && !strings.EqualFold(u.Params.Get("trim"), "acknowledged") {
		return errors.New("the URL's trim has one form, trim=acknowledged; for a number of entries, use max_len")
	}
	if parsed.MaxLen, err = u.Number("max_len", math.MaxInt32); err != nil {
		return err
	}
	parsed.WaitReplicas, err = u.Number("wait_replicas", 100)
	return err
}

// serverOptions returns the go-redis options for the URL's servers, all but the address.
func serverOptions(u *urls.URL, database string) (options redis.Options, err error) {
	options = redis.Options{
		Username: u.User.Username(),
		// With retries on, go-redis would send a batch again after a lost reply, and so store it twice. Retrying is
		// left to the forwarder, which sends the outbox's events.
		MaxRetries:            -1,
		DialerRetries:         1,
		ContextTimeoutEnabled: true,
		ReadTimeout:           time.Minute,
	}
	var hasPassword bool
	options.Password, hasPassword = u.User.Password()
	if options.Username != "" && !hasPassword {
		return options, fmt.Errorf("the URL has a user name and no password; "+
			"write %[1]s://:password@host or %[1]s://user:password@host", u.Scheme)
	}
	if database != "" {
		if options.DB, err = strconv.Atoi(database); err != nil || options.DB < 0 {
			return options, errors.New("the URL's path must be a database number, such as /0, or with Sentinels /mymaster/0")
		}
	}
	options.TLSConfig, err = u.TLS(secureScheme(u.Scheme))
	return options, err
}

// secureScheme returns the form with TLS of a scheme, such as rediss+sentinel for redis+sentinel.
func secureScheme(scheme string) string {
	product, _, _ := strings.Cut(scheme, "+")
	if product != "redis" && strings.HasSuffix(product, "s") {
		return scheme
	}
	return product + "s" + strings.TrimPrefix(scheme, product)
}

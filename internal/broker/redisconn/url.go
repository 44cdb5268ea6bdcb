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

// Schemes are those of a Redis or Valkey URL. The two products' schemes mean the same.
var Schemes = []string{
	"redis", "rediss", "valkey", "valkeys", "redis+sentinel", "rediss+sentinel", "valkey+sentinel", "valkeys+sentinel",
}

// IsURL reports whether a URL has one of the [Schemes].
func IsURL(raw string) bool { return slices.Contains(Schemes, urls.Scheme(raw)) }

// URL is what a Redis URL says.
type URL struct {
	// Addresses are those of the Sentinels if MasterName is set, and otherwise those of servers.
	Addresses []string
	// Options hold the login, database and TLS settings for a server, and the first address.
	Options redis.Options
	// MasterName is the name under which the Sentinels monitor the primary.
	MasterName                         string
	SentinelUsername, SentinelPassword string

	// These three are the fields of redisstreams.Config with the same names.
	MaxLen, WaitReplicas int
	WaitDisk             bool
}

// ParseURL parses a URL with one of the [Schemes]. Its errors never quote a password.
func ParseURL(raw string) (URL, error) {
	u, err := urls.Parse(raw, Schemes...)
	if err != nil {
		return URL{}, err
	}
	parsed := URL{Addresses: u.Addresses(6379)}
	known, database := []string{"max_len", "wait_replicas", "wait_disk"}, strings.Trim(u.Path, "/")
	if strings.HasSuffix(u.Scheme, sentinelSuffix) {
		known, parsed.Addresses = append(known, "sentinel_username", "sentinel_password"), u.Addresses(26379)
		if parsed.MasterName, database, _ = strings.Cut(database, "/"); parsed.MasterName == "" {
			return URL{}, fmt.Errorf("the URL lacks the name that the Sentinels monitor; write %s://host/mymaster", u.Scheme)
		}
	} else if u.Params.Has("sentinel_password") {
		return URL{}, errors.New("sentinel_password goes only with the scheme redis+sentinel://")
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
		if u.Params.Has("sentinel_password") {
			// The unknown name, which that error quotes, may be the end of the password.
			return fmt.Errorf("a URL parameter is unknown or repeated; beside those for TLS, the scheme %s:// takes %s; %s",
				u.Scheme, strings.Join(known, ", "), encodeSentinelPassword)
		}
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
	if parsed.MaxLen, err = u.Number("max_len", math.MaxInt32); err != nil {
		return err
	}
	parsed.WaitReplicas, err = u.Number("wait_replicas", 100)
	return err
}

func serverOptions(u *urls.URL, database string) (options redis.Options, err error) {
	options = redis.Options{
		Username: u.User.Username(),
		// The client would replay a batch after a lost reply. Retries are the forwarder's.
		MaxRetries:            -1,
		DialerRetries:         1,
		ContextTimeoutEnabled: true,
		ReadTimeout:           time.Minute,
	}
	var hasPassword bool
	if options.Password, hasPassword = u.User.Password(); options.Username != "" && !hasPassword {
		return options, errors.New("the URL has a user name and no password; " +
			"write redis://:password@host or redis://user:password@host")
	}
	if database != "" {
		if options.DB, err = strconv.Atoi(database); err != nil || options.DB < 0 {
			return options, errors.New("the URL's path must be a database number, such as /0, or with Sentinels /mymaster/0")
		}
	}
	withTLS := strings.NewReplacer("rediss", "rediss", "redis", "rediss", "valkeys", "valkeys", "valkey", "valkeys")
	options.TLSConfig, err = u.TLS(withTLS.Replace(u.Scheme))
	return options, err
}

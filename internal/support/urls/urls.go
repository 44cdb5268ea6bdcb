// Package urls parses connection URLs as people type them. Its errors never quote a password. It also refuses a URL
// whose password has strayed into a part that other packages' errors quote, such as the host.
package urls

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

var schemePattern = regexp.MustCompile(`^([a-zA-Z][a-zA-Z0-9+._-]{0,31})://`)

const encodeCure = "percent-encode the characters / ? # % & and spaces in the user name and password " +
	"(/ is %2F, ? is %3F, # is %23, % is %25, & is %26)"

// The mistakes that a URL of any scheme can have.
var (
	// ErrMalformed stands in for the errors of net/url, which quote the URL with its password.
	ErrMalformed = errors.New("the URL is malformed; " + encodeCure)
	// ErrSplitPassword reports a password that an unencoded /, ? or # cuts in two. Its halves would otherwise be taken
	// for the host and the path, and be quoted as such.
	ErrSplitPassword = errors.New("the URL has an @ after its host; write that as %40, or " + encodeCure)
)

// Clean removes what copying and pasting leaves around a URL: white space, a byte
// order mark, and the quotes that an env file passes on literally.
func Clean(raw string) string {
	raw = strings.TrimFunc(raw, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' || r == '\u200b' })
	if len(raw) >= 2 && raw[0] == raw[len(raw)-1] && (raw[0] == '"' || raw[0] == '\'') {
		return strings.TrimSpace(raw[1 : len(raw)-1])
	}
	return raw
}

// Scheme returns the URL's scheme in lower case, or "" if it has none.
func Scheme(raw string) string {
	if match := schemePattern.FindStringSubmatch(Clean(raw)); match != nil {
		return strings.ToLower(match[1])
	}
	return ""
}

// SchemeError says that a URL has none of the wanted schemes. Its text ends in the list of those.
type SchemeError string

func (e SchemeError) Error() string { return string(e) }

// CheckScheme returns a [SchemeError] unless the URL has one of the schemes.
func CheckScheme(raw string, schemes ...string) error {
	wanted := strings.Join(schemes, "://, ") + "://"
	switch scheme := Scheme(raw); {
	case Clean(raw) == "":
		return SchemeError("the URL is empty; give one that starts with one of " + wanted)
	case scheme == "":
		return SchemeError("the URL has no scheme; start it with one of " + wanted)
	case !slices.Contains(schemes, scheme):
		return SchemeError(fmt.Sprintf("the URL's scheme %q is unknown; use one of %s", scheme, wanted))
	}
	return nil
}

// URL is a parsed connection URL, which unlike a [url.URL] may have several hosts. Its Host field is the first of
// Hosts.
type URL struct {
	url.URL
	// Hosts holds each comma-separated host, with its port if it has one.
	Hosts []string
	// Params holds the decoded query parameters.
	Params url.Values
}

// Parse parses a URL that must have one of the schemes. It does not check the names of the parameters: call [URL.Allow]
// for that.
func Parse(raw string, schemes ...string) (*URL, error) {
	if err := CheckScheme(raw, schemes...); err != nil {
		return nil, err
	}
	_, rest, _ := strings.Cut(Clean(raw), "://")
	authority, tail := SplitAuthority(rest)
	if strings.Contains(tail, "@") {
		return nil, ErrSplitPassword
	}
	if strings.Contains(tail, "#") {
		return nil, errors.New("the URL has a #; remove it or write it as %23")
	}
	hostsStart := strings.LastIndex(authority, "@") + 1
	if err := CheckUserinfo(authority[:hostsStart]); err != nil {
		return nil, err
	}
	// net/url cannot parse a list of hosts, so it gets a placeholder, and the real hosts are parsed below.
	parsed, err := url.Parse(Scheme(raw) + "://" + authority[:hostsStart] + "host" + tail)
	if err != nil {
		return nil, ErrMalformed
	}
	u := &URL{URL: *parsed}
	for host := range strings.SplitSeq(authority[hostsStart:], ",") {
		host = strings.TrimSpace(host)
		if err := checkHost(host); err != nil {
			return nil, err
		}
		u.Hosts = append(u.Hosts, host)
	}
	u.Host = u.Hosts[0]
	if u.Params, err = url.ParseQuery(u.RawQuery); err != nil {
		return nil, errors.New("the URL's parameters are malformed; write ?name=value&name=value, with ; as %3B and % as %25")
	}
	if err := u.checkSecretsInPlace(); err != nil {
		return nil, err
	}
	return u, nil
}

// SplitAuthority splits the text after a URL's :// into the authority (user:password@host:port) and the tail (the path
// and the parameters).
func SplitAuthority(afterScheme string) (authority, tail string) {
	if end := strings.IndexAny(afterScheme, "/?#"); end >= 0 {
		return afterScheme[:end], afterScheme[end:]
	}
	return afterScheme, ""
}

// checkSecretsInPlace returns an error if a secret is in the user name, the path or a parameter that is not itself a
// secret.
func (u *URL) checkSecretsInPlace() error {
	public := []string{u.User.Username(), u.Path}
	for name, values := range u.Params {
		if !IsSecret(name) {
			public = append(public, values...)
		}
	}
	if slices.ContainsFunc(public, HoldsSecret) {
		return errors.New("the URL has a password inside another part; write scheme://user:password@host/path?a=1&b=2")
	}
	return nil
}

var hostName = regexp.MustCompile(`^[\pL\pN_.-]+$`)

// IsHost reports whether text is a host's name or IP address, without a port or brackets.
func IsHost(text string) bool {
	address, err := netip.ParseAddr(text)
	return hostName.MatchString(text) || err == nil && (address.Zone() == "" || hostName.MatchString(address.Zone()))
}

// IsLoopback reports whether a host, without a port or brackets, is this machine.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

// checkHost returns an error unless host is a name or an IP address, with or without a port.
func checkHost(host string) error {
	parsed, err := url.Parse("//" + host)
	isBareIPv6 := strings.Count(host, ":") > 1 && !strings.HasPrefix(host, "[")
	if err != nil || !IsHost(parsed.Hostname()) || strings.HasSuffix(host, ":") || isBareIPv6 {
		return errors.New("the URL's host is missing or malformed; " +
			"write scheme://user:password@host:port, with an IPv6 address in brackets")
	}
	if parsed.Port() == "" {
		return nil
	}
	if port, err := strconv.ParseUint(parsed.Port(), 10, 16); err != nil || port == 0 {
		return errors.New("the URL's port is out of range; use 1 to 65535")
	}
	return nil
}

// Addresses returns the hosts, with the default port where none is given.
func (u *URL) Addresses(defaultPort int) []string {
	addresses := slices.Clone(u.Hosts)
	for i, host := range addresses {
		if parsed := (url.URL{Host: host}); parsed.Port() == "" {
			addresses[i] = net.JoinHostPort(parsed.Hostname(), strconv.Itoa(defaultPort))
		}
	}
	return addresses
}

// Allow returns an error if a parameter is repeated or unknown. The known parameters are the named ones, and those that
// [URL.TLS] reads. An unknown name anywhere after a secret is not quoted, since an unencoded & may have split it off
// that secret.
func (u *URL) Allow(names ...string) error { return u.AllowOnly(slices.Concat(names, tlsParams)...) }

// AllowOnly is [URL.Allow] for a URL that has no settings for TLS.
func (u *URL) AllowOnly(names ...string) error {
	lastSecret := ""
	for i, pair := range strings.FieldsFunc(u.RawQuery, func(r rune) bool { return r == '&' }) {
		name, _, _ := strings.Cut(pair, "=")
		name, _ = url.QueryUnescape(name) // Parse has checked the encoding.
		if !slices.Contains(names, name) {
			followsSecret := lastSecret != ""
			err := fmt.Errorf("the URL %s is unknown; the known ones are %s",
				Describe(name, i+1, followsSecret), strings.Join(names, ", "))
			if followsSecret {
				return fmt.Errorf("%w; %s", err, EncodeSecretCure(lastSecret))
			}
			return err
		}
		if IsSecret(name) {
			lastSecret = name
		}
		if len(u.Params[name]) > 1 {
			return fmt.Errorf("the URL parameter %q is given more than once; keep one", name)
		}
	}
	return nil
}

// Number returns the value of a parameter that must be a whole number from 0 to limit. An absent parameter counts as 0.
func (u *URL) Number(name string, limit int) (int, error) {
	if !u.Params.Has(name) {
		return 0, nil
	}
	number, err := strconv.Atoi(u.Params.Get(name))
	if err != nil || number < 0 || number > limit {
		return 0, fmt.Errorf("the URL parameter %q must be a whole number from 0 to %d", name, limit)
	}
	return number, nil
}

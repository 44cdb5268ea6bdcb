package pgurl

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/outbox/outbox/internal/support/urls"
)

// maxLength is the most bytes in a connection string. It is far above any real string, even one with a cloud's token as
// its password.
const maxLength = 64 << 10

// settings are a connection string's parameters in pgx's terms.
type settings struct {
	values map[string]string
	schema string
	// hosts and ports pair up, with "" for a host that has no port of its own. resolveHosts moves them into values.
	hosts, ports []string
	// hostsAreParameters is true if the hosts come from host= parameters, and false if they come from a URL's authority.
	hostsAreParameters bool
	// afterPassword names the server's settings that directly follow a password, and so may be pieces of it.
	afterPassword []string
}

// readSettings splits a connection string, and translates its parameters in order.
func readSettings(raw string) (settings, error) {
	if len(raw) > maxLength {
		return settings{}, errors.New("the URL is over 64 KiB; is it the right value?")
	}
	from, parameters, err := split(raw)
	if err != nil {
		return settings{}, err
	}
	s := settings{values: map[string]string{}}
	// An unquoted password with a separator in it reads as a shorter password and further parameters, which errors must
	// not quote. So every parameter after a secret may be a piece of it, up to the next one whose name is known.
	followsSecret := false
	for _, p := range parameters {
		if isKnown(p.name) {
			followsSecret = false
		}
		if err := s.add(p, from, followsSecret); err != nil {
			return settings{}, err
		}
		followsSecret = followsSecret || p.position > 0 && urls.IsSecret(p.name)
	}
	if err := s.resolveHosts(from); err != nil {
		return settings{}, err
	}
	s.resolveSSLMode(from)
	if fallback := s.take("fallback_application_name"); fallback != "" && s.values["application_name"] == "" {
		s.values["application_name"] = fallback
	}
	s.schema = s.take("schema")
	return s, nil
}

// take removes and returns a setting that pgx does not know, and so would send to the server, which would refuse it.
func (s *settings) take(name string) string {
	defer delete(s.values, name)
	return s.values[name]
}

// add stores, ignores or refuses one parameter. An unknown name that looks like a server's setting is passed on to the server.
func (s *settings) add(p parameter, from dialect, followsSecret bool) error {
	described := urls.Describe(p.name, p.position, followsSecret)
	if p.position == 0 {
		described = "the URL's " + p.name
	}
	name := understood[fold(p.name)]
	restricted, isRestricted := unsupported[fold(p.name)]
	switch {
	case runsOnIntoSecret(cmp.Or(name, p.name), p.value):
		return fmt.Errorf("%s seems to run on into a password; check that it has a value, and the separator after it", described)
	case isRestricted && !restricted.allows(p.value):
		return fmt.Errorf("%s is not supported; %s", described, restricted.cure)
	case isRestricted || ignored[fold(p.name)] != "":
		return nil
	case runsOnIntoParameter(cmp.Or(name, p.name), p.bare):
		return fmt.Errorf("%s seems to run on into another parameter; check that it has a value, and the separator after it, "+
			"or keep an = in it with quotes (in a URL, as %%3D)", described)
	case name != "":
		return s.set(name, p, from)
	case from == adoNet || from == jdbc || !serverSetting.MatchString(p.name):
		return fmt.Errorf("%s is unknown; correct or remove it, or quote or encode a value that has a separator", described)
	case followsSecret:
		s.afterPassword = append(s.afterPassword, p.name)
	}
	s.values[p.name] = p.value
	return nil
}

var (
	customSetting  = regexp.MustCompile(`\w+(?:\.\w+)+=\S*`)
	userAndAddress = regexp.MustCompile(`(?s):.*@`)
)

// runsOnIntoSecret reports whether a value that errors may quote contains a password, as it does after a wrong
// separator: user=app,password=x names the user "app,password=x".
func runsOnIntoSecret(name, value string) bool {
	switch {
	case urls.IsSecret(name) || strings.Contains(name, "."): // A custom setting, such as app.owner, may hold any text.
		return false
	case name == "options":
		return urls.HoldsSecret(customSetting.ReplaceAllString(value, ""))
	case name == "user" || name == "database":
		return urls.HoldsSecret(value) || userAndAddress.MatchString(value)
	}
	return urls.HoldsSecret(value)
}

var (
	plainPath = regexp.MustCompile(`^[./][^,;&?\s]*$`)
	// distinguishedName matches a certificate's subject, such as CN=app,O=Acme, which can be a role's name.
	distinguishedName = regexp.MustCompile(`(?i)^(?:(?:CN|OU?|DC|C|L|ST|UID|emailAddress)=[^=,]*(?:, *|$))+$`)
)

// runsOnIntoParameter reports whether an unquoted value has swallowed a name=value. That may be a password under
// a misspelt name, as in user=app,pasword=x. Settings that take free text, and so often have an =, are left alone.
func runsOnIntoParameter(name, bare string) bool {
	isFreeText := urls.IsSecret(name) || name == "options" || strings.HasSuffix(name, "application_name") ||
		strings.Contains(name, ".")
	return !isFreeText && strings.Contains(bare, "=") &&
		!plainPath.MatchString(bare) && !distinguishedName.MatchString(bare)
}

// set stores a parameter that takes effect, under pgx's name for it. A later value replaces an earlier one, as in libpq.
func (s *settings) set(name string, p parameter, from dialect) error {
	value := p.value
	if spellings := spellingsOfValues[name]; spellings != nil && value != "" {
		if value = spellings[fold(value)]; value == "" {
			valid := slices.Compact(slices.Sorted(maps.Values(spellings)))
			return fmt.Errorf("%s is invalid; use one of %s", name, strings.Join(valid, ", "))
		}
	}
	switch {
	case name == "host":
		return s.setHosts(p, from)
	case name == "ssl" && from == libpq && value == "true" && !strings.HasPrefix(s.values["sslmode"], "verify"):
		name, value = "sslmode", "require"
	}
	s.values[name] = value
	return nil
}

// resolveSSLMode folds the other tools' ways to ask for TLS into sslmode.
func (s *settings) resolveSSLMode(from dialect) {
	ssl := s.take("ssl")
	if ssl == "true" {
		ssl = "require"
		if from == jdbc { // To the JDBC driver, ssl=true means checking the certificate and the host's name.
			ssl = "verify-full"
		}
	}
	mode := cmp.Or(s.values["sslmode"], ssl)
	if s.take("sslaccept") == "strict" && mode != "disable" {
		mode = "verify-full"
	}
	if mode != "" {
		s.values["sslmode"] = mode
	}
}

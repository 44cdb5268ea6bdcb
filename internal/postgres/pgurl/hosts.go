package pgurl

import (
	"cmp"
	"errors"
	"regexp"
	"strings"

	"github.com/outbox/outbox/internal/support/urls"
)

var errHost = errors.New("the host or port is malformed; write a name, an IP address or a socket's directory, " +
	"then any :port, with commas between several")

// setHosts stores the list of hosts in p, each of which may have a port. A repeated host parameter adds to the list if
// the string is SQLAlchemy's or the parameter has a port, since that is how SQLAlchemy lists hosts. Otherwise it
// replaces the list.
func (s *settings) setHosts(p parameter, from dialect) error {
	hosts, ports, err := splitHosts(p.value, p.position == 0)
	if err != nil {
		return err
	}
	hasPorts := strings.Join(ports, "") != ""
	if s.hostsAreParameters && (from == sqlAlchemy || hasPorts) {
		hosts, ports = append(s.hosts, hosts...), append(s.ports, ports...)
	}
	s.hosts, s.ports, s.hostsAreParameters = hosts, ports, p.position > 0
	// The ports of a URL's authority (position 0) are stored apart from its hosts, so that, as in libpq, a later host
	// parameter replaces the hosts and keeps the ports.
	if p.position == 0 && (hasPorts || len(hosts) > 1) {
		s.values["port"], s.ports = strings.Join(ports, ","), make([]string, len(hosts))
	}
	return nil
}

var (
	socketDirectory = regexp.MustCompile(`^(?:/|[A-Z]:\\)`)
	hostAndPort     = regexp.MustCompile(`^(?:\[(.+)\]|([^:]*))(?::(\d*))?$`)
	trailingPort    = regexp.MustCompile(`^(.*?)(?::(\d+))?$`)
)

// splitHosts splits a list such as "one:5432,[::1],/run/postgresql" into a host and a port, or "", for each entry.
// A socket's directory can end in a port only in a URL's authority. Elsewhere a colon is part of its name.
func splitHosts(list string, inAuthority bool) (hosts, ports []string, _ error) {
	for entry := range strings.SplitSeq(list, ",") {
		host, port := strings.TrimSpace(entry), ""
		if isSocket := socketDirectory.MatchString(host); isSocket && inAuthority {
			match := trailingPort.FindStringSubmatch(host)
			if match == nil {
				return nil, nil, errHost
			}
			host, port = match[1], match[2]
		} else if !isSocket {
			if match := hostAndPort.FindStringSubmatch(host); match != nil {
				host, port = match[1]+match[2], match[3]
			}
			if host != "" && !urls.IsHost(host) {
				return nil, nil, errHost
			}
		}
		hosts, ports = append(hosts, host), append(ports, port)
	}
	return hosts, ports, nil
}

var hostInPassword = regexp.MustCompile(`(?i)\b(?:host|server)\s*=`)

// resolveHosts turns the hosts into pgx's two lists, host and port. With no host, pgx would try PGHOST or the local
// server, so resolveHosts refuses a string that has no host and seems meant to have one.
func (s *settings) resolveHosts(from dialect) error {
	address, named := s.take("hostaddr"), strings.Join(s.hosts, "") != ""
	switch {
	case address != "" && named:
		return errors.New(`parameter "hostaddr" is not supported beside a host; keep one of them`)
	case address != "":
		var err error
		if s.hosts, s.ports, err = splitHosts(address, false); err != nil {
			return err
		}
	case !named && (from == adoNet || from == jdbc):
		return errors.New("the connection string has no host; add one")
	case !named && hostInPassword.MatchString(s.values["password"]):
		return errors.New("the password seems to run on into the host; check that it has a value, and the separator after it")
	}
	if strings.Join(s.hosts, "") != "" || len(s.hosts) > 1 || s.hostsAreParameters {
		s.values["host"] = strings.Join(s.hosts, ",")
	}
	if strings.Join(s.ports, "") != "" {
		for i, port := range s.ports {
			s.ports[i] = cmp.Or(port, s.values["port"])
		}
		s.values["port"] = strings.Join(s.ports, ",")
	}
	return nil
}

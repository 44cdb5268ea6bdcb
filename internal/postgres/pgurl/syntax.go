package pgurl

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"strings"

	"github.com/outbox/outbox/internal/support/urls"
)

// dialect is the family of tools that wrote a connection string. A few parameters mean different things in each.
type dialect int

const (
	libpq dialect = iota // Prisma's URLs look the same as libpq's, and count as this dialect.
	sqlAlchemy
	jdbc
	adoNet
)

// parameter is one name and value of a connection string, with its quotes and escapes removed.
type parameter struct {
	name, value string
	// bare is the value as it was written, still encoded. It is empty if the value was in quotes, and so cannot have
	// run on into the next parameter.
	bare string
	// position is the parameter's place in the string, from 1. It is 0 for the parts of a URL before the question mark.
	position int
}

var (
	startsWithPair = regexp.MustCompile(`^\w[\w .]*=`)
	variableLine   = regexp.MustCompile(`^(?:export +)?\w+ *= *["']?(?:jdbc:)?postgres[\w+]*://`)
)

// split finds a string's dialect and its parameters, in order.
func split(raw string) (dialect, []parameter, error) {
	text := urls.Clean(raw)
	switch {
	case !startsWithPair.MatchString(text):
		return splitURL(text)
	case variableLine.MatchString(text) && !urls.IsSecret(strings.Split(text, "=")[0]):
		return 0, nil, errors.New("the URL has NAME= before it; give the URL alone")
	case hasSemicolons(text):
		parameters, err := splitPairs(text, semicolonPair, unquoteDoubled,
			`write Name=Value;Name=Value, with double quotes around a value that has a semicolon`)
		return adoNet, parameters, err
	}
	parameters, err := splitPairs(text, keywordPair, unquoteBackslashed,
		`write name=value name=value, with single quotes around a value that is empty or has a space, and \' for a quote`)
	return libpq, parameters, err
}

var (
	quotedValue        = regexp.MustCompile(`(?s)=\s*'(?:[^'\\]|\\.)*'(?:\s|$)`)
	nameAfterSemicolon = regexp.MustCompile(`;\s*(\w[\w ]*)=`)
	firstPairEnded     = regexp.MustCompile(`^([^=]+)=[^=']*;`)
)

// hasSemicolons reports whether semicolons separate the pairs, as in ADO.NET. A semicolon alone does not show that,
// since libpq allows one in a password without quotes. So a semicolon counts only if a known parameter's name follows
// it, or if it ends the first pair and that pair is not the password.
func hasSemicolons(text string) bool {
	for _, match := range nameAfterSemicolon.FindAllStringSubmatch(quotedValue.ReplaceAllString(text, "= "), -1) {
		if isKnown(match[1]) {
			return true
		}
	}
	first := firstPairEnded.FindStringSubmatch(text)
	return first != nil && strings.TrimSpace(first[1]) != "password"
}

// Each of these matches one pair and its separator, and captures the name and the value with its quotes.
var (
	keywordPair   = regexp.MustCompile(`(?s)^([^\s=]+)\s*=\s*('(?:[^'\\]|\\.)*'|(?:[^\s'\\]|\\.)(?:[^\s\\]|\\.?)*|$)\s*`)
	semicolonPair = regexp.MustCompile(`^([^;=]+?)\s*=\s*("(?:[^"]|"")*"|'(?:[^']|'')*'|[^\s;"'][^;]*?|)\s*(?:;[;\s]*|$)`)
)

var startsWithQuote = regexp.MustCompile(`^["']`)

// splitPairs cuts one name=value pair after another off the text. If one does not match the pattern pair, the error
// ends in cure, which tells the user how to write it.
func splitPairs(text string, pair *regexp.Regexp, unquote func(string) string, cure string) ([]parameter, error) {
	var parameters []parameter
	for text != "" {
		match := pair.FindStringSubmatch(text)
		if match == nil {
			return nil, fmt.Errorf("parameter %d is malformed; %s", len(parameters)+1, cure)
		}
		p := parameter{name: match[1], value: unquote(match[2]), position: len(parameters) + 1}
		if !startsWithQuote.MatchString(match[2]) {
			p.bare = match[2]
		}
		parameters = append(parameters, p)
		text = text[len(match[0]):]
	}
	return parameters, nil
}

var backslashed = regexp.MustCompile(`(?s)\\(.?)`)

func unquoteBackslashed(value string) string {
	if strings.HasPrefix(value, "'") {
		value = value[1 : len(value)-1]
	}
	return backslashed.ReplaceAllString(value, "$1")
}

func unquoteDoubled(value string) string {
	for _, quote := range []string{`"`, `'`} {
		if strings.HasPrefix(value, quote) {
			return strings.ReplaceAll(value[1:len(value)-1], quote+quote, quote)
		}
	}
	return value
}

var (
	jdbcPrefix     = regexp.MustCompile(`(?i)^jdbc:`)
	schemeOfDriver = regexp.MustCompile(`(?i)^(postgres(?:ql)?)\+\w+://`)
)

// splitURL takes the dialect from the scheme: jdbc:postgresql://, SQLAlchemy's postgresql+driver://, or a plain one.
func splitURL(text string) (dialect, []parameter, error) {
	from := libpq
	if jdbcPrefix.MatchString(text) {
		from, text = jdbc, jdbcPrefix.ReplaceAllString(text, "")
	} else if schemeOfDriver.MatchString(text) {
		from, text = sqlAlchemy, schemeOfDriver.ReplaceAllString(text, "$1://")
	}
	if err := urls.CheckScheme(text, "postgres", "postgresql"); err != nil {
		return from, nil, err
	}
	_, rest, _ := strings.Cut(text, "://")
	authority, tail := urls.SplitAuthority(rest)
	path, query, _ := strings.Cut(tail, "?")
	if strings.Contains(path, "@") {
		return from, nil, urls.ErrSplitPassword
	}
	inQuery, err := splitQuery(query, from)
	if err != nil {
		return from, nil, err
	}
	parameters, err := splitAddress(authority, path)
	return from, append(parameters, inQuery...), err
}

// splitAddress reads user:password@host:port and /database.
func splitAddress(authority, path string) ([]parameter, error) {
	at := strings.LastIndex(authority, "@")
	userinfo := authority[:max(at, 0)]
	if err := urls.CheckUserinfo(userinfo); err != nil {
		return nil, err
	}
	user, password, _ := strings.Cut(userinfo, ":")
	if strings.HasPrefix(path, "#") {
		return nil, urls.ErrMalformed
	}
	var parameters []parameter
	for _, part := range []parameter{
		{name: "user", value: user}, {name: "password", value: password},
		{name: "host", value: authority[at+1:]}, {name: "database", value: strings.TrimPrefix(path, "/")},
	} {
		value, err := decode(part.value, libpq)
		if err != nil {
			return nil, err
		}
		if value != "" {
			parameters = append(parameters, parameter{name: part.name, value: value, bare: part.value})
		}
	}
	return parameters, nil
}

func splitQuery(query string, from dialect) ([]parameter, error) {
	var parameters []parameter
	for i, pair := range strings.FieldsFunc(query, func(r rune) bool { return r == '&' }) {
		name, value, hasValue := strings.Cut(pair, "=")
		// A known parameter may hold an @, as in ?user=name@server. Any other @ suggests
		// that the "query" is the rest of a password with a question mark in it.
		if strings.Contains(pair, "@") && !isKnown(name) {
			return nil, urls.ErrSplitPassword
		}
		if !hasValue && from == jdbc && name == "ssl" {
			value = "true"
		} else if !hasValue {
			return nil,
				fmt.Errorf("parameter %d has no value; write ?name=value&name=value, with an & in a password as %%26", i+1)
		}
		name, nameErr := decode(name, from)
		decoded, valueErr := decode(value, from)
		if nameErr != nil || valueErr != nil {
			return nil, urls.ErrMalformed
		}
		parameters = append(parameters, parameter{name: name, value: decoded, bare: value, position: i + 1})
	}
	return parameters, nil
}

// decode undoes percent-encoding. To libpq a plus is a plus and a space is an error. The other dialects read both as spaces.
func decode(text string, from dialect) (string, error) {
	text = strings.Trim(text, " ")
	unescape := url.QueryUnescape
	if from == libpq {
		unescape = url.PathUnescape
	}
	decoded, err := unescape(text)
	if err != nil || from == libpq && strings.Contains(text, " ") {
		return "", urls.ErrMalformed
	}
	return decoded, nil
}

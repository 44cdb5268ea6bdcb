package urls

import (
	"errors"
	"regexp"
	"strings"
)

var keywordPattern = regexp.MustCompile(`^\w+\s*=`)

// Postgres returns a cleaned connection string for pgx: a URL, or keyword=value
// pairs. It refuses what pgx would misread in a way that shows part of a password.
func Postgres(raw string) (string, error) {
	dsn := Clean(raw)
	if keywordPattern.MatchString(dsn) && !strings.Contains(dsn, "://") {
		return dsn, nil
	}
	if err := CheckScheme(dsn, "postgres", "postgresql"); err != nil {
		return "", err
	}
	_, rest, _ := strings.Cut(dsn, "://")
	authority, tail := splitAuthority(rest)
	// A parameter's value may hold an @, as in ?user=name@server.
	for part := range strings.SplitSeq(tail, "&") {
		if beforeValue, _, _ := strings.Cut(part, "="); strings.Contains(beforeValue, "@") ||
			strings.Contains(part, "@") && strings.Contains(authority, ":") && !strings.Contains(authority, "@") {
			return "", errSplitPassword
		}
	}
	if at := strings.LastIndex(authority, "@"); at >= 0 {
		authority = strings.ReplaceAll(authority[:at], "@", "%40") + authority[at:]
	}
	return Scheme(dsn) + "://" + authority + tail, nil
}

// An unencoded / ? or # cuts a password in two, and its halves would be quoted as host and path.
var errSplitPassword = errors.New("the URL has an @ after its host; write that as %40, or " + encodeCure)

func splitAuthority(afterScheme string) (authority, tail string) {
	if end := strings.IndexAny(afterScheme, "/?#"); end >= 0 {
		return afterScheme[:end], afterScheme[end:]
	}
	return afterScheme, ""
}

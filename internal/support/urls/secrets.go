package urls

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A typing mistake can move a secret into a part of a connection string that error messages quote, in two ways:
//
//   - A wrong or missing separator joins it to the value before it: user=app,password=x names the user "app,password=x".
//     Parsers refuse a value for which [HoldsSecret] is true.
//   - A separator inside it splits it: password=ab&cd=ef has a parameter "cd". Parsers name parameters with [Describe].

// secretWords matches the words in which the name of a secret parameter ends.
//
//nolint:gosec // These are the names of secrets.
const secretWords = `(?:\bpass|password|passwd|passphrase|pwd|psw|secret|token)`

var (
	secretName = regexp.MustCompile(`(?i)` + secretWords + `$`)
	// joinedSecret matches the start of a secret anywhere in a value: "password=", "password:", or a URL's user and
	// password.
	joinedSecret = regexp.MustCompile(`(?is)` + secretWords + `["']?\s*=|password["']?\s*:|://[^/]*:|://.*@`)
	// plainName matches text that looks like a parameter's name, and is therefore safe to quote.
	plainName = regexp.MustCompile(`^[a-zA-Z][\w. -]{0,62}$`)
	// nameWithValue matches a name such as "Password abc", which has lost its = sign and so includes the secret.
	nameWithValue = regexp.MustCompile(`(?i)(?:password|pwd).`)

	urlWithSecret   = regexp.MustCompile(`(?is)://(?:[^/@\s]*:.*@|.*` + secretWords + `\s*=)`)
	hostSetting     = regexp.MustCompile(`(?i)(?:^|[^\w,.-])(?:host|server)\s*=`)
	passwordSetting = regexp.MustCompile(`(?i)(?:^|[^\w,.-])(?:password|pwd)\s*=`)
)

// IsSecret reports whether the parameter with this name holds a secret, as password and sentinel_password do.
func IsSecret(name string) bool { return secretName.MatchString(name) }

// HoldsSecret reports whether a value that should be public, such as a user name, contains a secret parameter or a URL
// with a password. Such a value must not be quoted in an error.
func HoldsSecret(value string) bool { return joinedSecret.MatchString(value) }

// IsConnectionString reports whether text is a URL with a password, or a list of settings with a host and a password.
// It asks for more evidence than [HoldsSecret], so that it is safe to use on arbitrary text: reset_password=10, which
// could give a weight to a topic of that name, is no connection string.
func IsConnectionString(text string) bool {
	return urlWithSecret.MatchString(text) || hostSetting.MatchString(text) && passwordSetting.MatchString(text)
}

var passwordAfterSeparator = regexp.MustCompile(`(?i)[,;&\s][\w.]*` + secretWords + `\s*=`)

// CheckUserinfo checks the text before a URL's @, still percent-encoded. It returns an error if a parser would take a
// part of the password for the user name or the host, which errors quote.
func CheckUserinfo(userinfo string) error {
	switch {
	case !strings.Contains(userinfo, ":") && strings.Contains(strings.ToUpper(userinfo), "%3A"):
		return errors.New("the URL's user name has an encoded colon and no password; leave the colon between the two as it is")
	case passwordAfterSeparator.MatchString(userinfo): // As in host:6379,password=ab@cd, whose host would be "cd".
		return errors.New("the URL has password= among its hosts; write scheme://user:password@host:port")
	}
	return nil
}

// Describe returns the words by which an error refers to a parameter. That is the parameter's name, unless the name may
// be a part of a secret; then it is the position, counted from 1. followsSecret says whether the parameter before this
// one is a secret.
func Describe(name string, position int, followsSecret bool) string {
	switch {
	case followsSecret:
		return fmt.Sprintf("parameter %d (not shown, as it may be the rest of the password before it)", position)
	case !plainName.MatchString(name) || nameWithValue.MatchString(name):
		return fmt.Sprintf("parameter %d", position)
	}
	return fmt.Sprintf("parameter %q", name)
}

// EncodeSecretCure says how to write the value of a secret parameter so that a URL's syntax does not cut or change it.
func EncodeSecretCure(parameter string) string {
	return "in " + parameter + ", write & as %26, + as %2B and @ as %40"
}

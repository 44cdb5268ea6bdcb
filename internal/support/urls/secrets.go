package urls

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A secret leaves its place in a connection string in two ways, and then an innocent message would print it:
//
//   - A wrong or missing separator joins it to the value before it: user=app,password=x names the user "app,password=x".
//     Parsers refuse a value for which [HoldsSecret] is true.
//   - A separator inside it splits it: password=ab&cd=ef has a parameter "cd". Parsers name parameters with [Describe].

//nolint:gosec // These are the names of secrets.
const secretWords = `(?:\bpass|password|passwd|passphrase|pwd|psw|secret|token)`

var (
	secretName   = regexp.MustCompile(`(?i)` + secretWords + `$`)
	joinedSecret = regexp.MustCompile(`(?is)` + secretWords + `["']?\s*=|password["']?\s*:|://[^/]*:|://.*@`)
	plainName    = regexp.MustCompile(`^[a-zA-Z][\w. -]{0,62}$`)
	// A name such as "Password abc" has lost its = sign.
	nameWithValue = regexp.MustCompile(`(?i)(?:password|pwd).`)

	urlWithSecret   = regexp.MustCompile(`(?is)://(?:[^/@\s]*:.*@|.*` + secretWords + `\s*=)`)
	hostSetting     = regexp.MustCompile(`(?i)(?:^|[^\w,.-])(?:host|server)\s*=`)
	passwordSetting = regexp.MustCompile(`(?i)(?:^|[^\w,.-])(?:password|pwd)\s*=`)
)

// IsSecret reports whether the parameter of this name is a secret, as password and sentinel_password are.
func IsSecret(name string) bool { return secretName.MatchString(name) }

// HoldsSecret reports whether a value that should be public, such as a user name, has run on into a secret or a URL with one.
func HoldsSecret(value string) bool { return joinedSecret.MatchString(value) }

// IsConnectionString reports whether text is a URL or a list of settings that has a password. It asks for more
// evidence than [HoldsSecret], so that it can be put to any text, such as the topic weight reset_password=10.
func IsConnectionString(text string) bool {
	return urlWithSecret.MatchString(text) || hostSetting.MatchString(text) && passwordSetting.MatchString(text)
}

var passwordAfterSeparator = regexp.MustCompile(`(?i)[,;&\s][\w.]*` + secretWords + `\s*=`)

// CheckUserinfo refuses the text before a URL's @, still encoded, if it is not the user:password that it would be read as.
func CheckUserinfo(userinfo string) error {
	switch {
	case !strings.Contains(userinfo, ":") && strings.Contains(strings.ToUpper(userinfo), "%3A"):
		return errors.New("the URL's user name has an encoded colon and no password; leave the colon between the two as it is")
	case passwordAfterSeparator.MatchString(userinfo): // As in host:6379,password=ab@cd, whose host would be "cd".
		return errors.New("the URL has password= among its hosts; write scheme://user:password@host:port")
	}
	return nil
}

// Describe names a parameter for an error: by its name, or by its position from 1 if the name may be part of a secret.
func Describe(name string, position int, followsSecret bool) string {
	switch {
	case followsSecret:
		return fmt.Sprintf("parameter %d (not shown, as it may be the rest of the password before it)", position)
	case !plainName.MatchString(name) || nameWithValue.MatchString(name):
		return fmt.Sprintf("parameter %d", position)
	}
	return fmt.Sprintf("parameter %q", name)
}

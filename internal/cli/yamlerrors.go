package cli

import (
	"errors"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// This file rewrites the YAML library's errors about a config file, which name our Go types and
// quote the file's text. The first line below is the library's, and the second is its rewrite:
//
//	line 3: cannot unmarshal !!str `redis:/...` into cli.routeEntry
//	line 3: cannot make !!str into a route with topic and to

// yamlTerms replaces the library's phrases with ours. Where two phrases match at the same
// place, the one that is listed first wins.
var yamlTerms = strings.NewReplacer(
	"not found in type cli.configFile",
	"is unknown; use brokers, routes, topics, retention, topic_prefix, cloudevents_source or webhook_secrets",
	"not found in type cli.routeEntry", "is unknown; a route has topic, to and rename",
	"not found in type cli.topicEntry", "is unknown; a topic has weight and let_pass",
	"already set in type cli.configFile", "appears twice",
	"already set in type cli.routeEntry", "appears twice",
	"already set in type cli.topicEntry", "appears twice",
	"cannot unmarshal !!map", "cannot make keys and values",
	"cannot unmarshal !!seq", "cannot make a list",
	"cannot unmarshal", "cannot make",
	"[]cli.routeEntry", "a list of routes, each starting with -",
	"map[string]cli.topicEntry", "topics, each a name and its settings",
	"map[string]string", "brokers, each a name and a URL",
	"map[string]cli.oneOrMore", "secrets, each under a broker's name",
	"[]string", "a value or a list of them",
	"cli.configFile", "settings such as `retention: 7d`",
	"cli.routeEntry", "a route with topic and to",
	"cli.topicEntry", "settings such as {weight: 10}",
	"into string", "into text; put quotes around a value that starts with {",
	"into bool", "into true or false",
)

var (
	valueInError = regexp.MustCompile("(?s)(!!\\w+) `.*?`( into | as a )")
	keyInError   = regexp.MustCompile(`(?s)(field |mapping key |anchor |map key: |unmarshal )(.*?)` +
		`( not found in type | already set in type | already defined at | referenced$| value contains itself$| into |$)`)
	plainKey = regexp.MustCompile(`^(?:[\pL\pN_.-]*|!!\w+)$`)
)

// hideFileText removes the file's text from a message, since a connection string may stand anywhere in the file.
// It keeps only a key that is a plain word, such as a misspelt setting.
func hideFileText(message string) string {
	return keyInError.ReplaceAllStringFunc(valueInError.ReplaceAllString(message, "$1$2"), func(match string) string {
		parts := keyInError.FindStringSubmatch(match)
		if plainKey.MatchString(parts[2]) {
			return match
		}
		return parts[1] + hidden + parts[3]
	})
}

// explainYAML returns a decoding error in the user's terms. For a file that is not YAML at all, it adds the usual causes.
func explainYAML(err error) error {
	messages := []string{err.Error()}
	mismatch, wellFormed := errors.AsType[*yaml.TypeError](err)
	if wellFormed {
		messages = mismatch.Errors
	}
	for i, message := range messages {
		messages[i] = yamlTerms.Replace(hideFileText(message))
	}
	text := strings.Join(messages, "; ")
	if !wellFormed {
		text += "; save it as UTF-8 without ``` fences, use plain spaces and no tabs, " +
			"and put quotes around a value that starts with * or {, and around ${NAME} in brackets"
	}
	return errors.New(text)
}

package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"
	"go.yaml.in/yaml/v3"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/support/urls"
)

// configFile is what --config names. A flag wins over its entry.
type configFile struct {
	Brokers           map[string]string     `yaml:"brokers"`
	Routes            []routeEntry          `yaml:"routes"`
	Topics            map[string]topicEntry `yaml:"topics"`
	Retention         string                `yaml:"retention"`
	TopicPrefix       string                `yaml:"topic_prefix"`
	CloudEventsSource string                `yaml:"cloudevents_source"`
}

type routeEntry struct {
	Topic  string    `yaml:"topic"`
	To     oneOrMore `yaml:"to"`
	Rename string    `yaml:"rename"`
}

type topicEntry struct {
	// Weight is text, since YAML would round 1.5 and read 010 as 8.
	Weight  string `yaml:"weight"`
	LetPass bool   `yaml:"let_pass"`
}

type oneOrMore []string

func (list *oneOrMore) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*list = oneOrMore{node.Value}
		return nil
	}
	return node.Decode((*[]string)(list))
}

const maxConfigBytes = 1 << 20

func configFlag() cli.Flag {
	return stringFlag("config", "", "YAML `FILE` of brokers, routes, topics and retention")
}

func readConfigFile(command *cli.Command) (config configFile, _ error) {
	path := command.String("config")
	if path == "" {
		return config, nil
	}
	file, err := os.Open(path) //nolint:gosec // The user names their own file.
	if err != nil {
		return config, usagef("--config: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err == nil {
		config, err = parseConfig(text)
	}
	if err != nil {
		return config, usagef("--config %s: %w", path, err)
	}
	return config, nil
}

var brokerName = regexp.MustCompile(`^[\pL\pN_.-]{1,64}$`)

func parseConfig(text []byte) (config configFile, _ error) {
	if len(text) > maxConfigBytes {
		return config, errors.New("it is over 1 MiB; is it the right file?")
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(&config); errors.Is(err, io.EOF) {
		return config, errors.New("it is empty; give it brokers, routes, topics or retention")
	} else if err != nil {
		return config, explainYAML(err)
	}
	for {
		var more yaml.Node
		if err := decoder.Decode(&more); errors.Is(err, io.EOF) {
			break
		} else if err != nil || len(more.Content) > 0 && more.Content[0].Tag != "!!null" {
			return config, errors.New("it has more than one document; remove the --- between them")
		}
	}
	// These names are not quoted, since a URL with its password may stand in their place.
	for name := range config.Brokers {
		if !brokerName.MatchString(name) {
			return config, errors.New("under brokers, write a name of letters, digits, '.', '_' and '-', then a colon, a space and the URL")
		}
	}
	for i, route := range config.Routes {
		for _, name := range route.To {
			if !brokerName.MatchString(name) {
				return config, fmt.Errorf("route %d must go to a name under brokers, or to a list such as [old, new]", i+1)
			}
		}
		if strings.Contains(route.Topic, ",") {
			return config, fmt.Errorf("the topic of route %d has a comma; give each topic a route of its own", i+1)
		}
	}
	return config, config.resolve()
}

var errMisplacedURL = errors.New("it has a connection string with a password outside brokers; move it there")

// resolve expands and checks all but the brokers, of which only those in use need their variables.
func (c *configFile) resolve() (err error) {
	texts := []*string{&c.Retention, &c.TopicPrefix, &c.CloudEventsSource}
	for i := range c.Routes {
		texts = append(texts, &c.Routes[i].Topic, &c.Routes[i].Rename)
	}
	for _, text := range texts {
		if *text, err = expand(*text); err != nil {
			return err
		}
		if urls.IsConnectionString(*text) {
			return errMisplacedURL
		}
	}
	if _, err := parseRetention(c.Retention); c.Retention != "" && err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "--"))
	}
	for topic, entry := range c.Topics {
		if urls.IsConnectionString(topic) || urls.IsConnectionString(entry.Weight) {
			return errMisplacedURL
		}
		if weight, _ := strconv.Atoi(entry.Weight); entry.Weight != "" && (weight < 1 || weight > forwarder.MaxWeight) {
			return fmt.Errorf("the weight of topic %q is %q; use a whole number from 1 to %d", topic, entry.Weight, forwarder.MaxWeight)
		}
	}
	return nil
}

var yamlTerms = strings.NewReplacer(
	"not found in type cli.configFile", "is unknown; use brokers, routes, topics, retention, topic_prefix or cloudevents_source",
	"not found in type cli.routeEntry", "is unknown; a route has topic, to and rename",
	"not found in type cli.topicEntry", "is unknown; a topic has weight and let_pass",
	"already set in type cli.configFile", "appears twice", "already set in type cli.routeEntry", "appears twice", "already set in type cli.topicEntry", "appears twice",
	"cannot unmarshal !!map", "cannot make keys and values", "cannot unmarshal !!seq", "cannot make a list", "cannot unmarshal", "cannot make",
	"[]cli.routeEntry", "a list of routes, each starting with -", "map[string]cli.topicEntry", "topics, each a name and its settings",
	"map[string]string", "brokers, each a name and a URL", "cli.configFile", "settings such as `retention: 7d`",
	"cli.routeEntry", "a route with topic and to", "cli.topicEntry", "settings such as {weight: 10}",
	"into string", "into text; put quotes around a value that starts with {", "into bool", "into true or false",
)

// The YAML library quotes the file, where a connection string may stand in any place. Only an unknown key that
// is a word is shown.
var (
	valueInError = regexp.MustCompile("(?s)(!!\\w+) `.*?`( into | as a )")
	keyInError   = regexp.MustCompile(`(?s)(field |mapping key |anchor |map key: |unmarshal )(.*?)` +
		`( not found in type | already set in type | already defined at | referenced$| value contains itself$| into |$)`)
	plainKey = regexp.MustCompile(`^(?:[\pL\pN_.-]*|!!\w+)$`)
)

func hideFileText(message string) string {
	return keyInError.ReplaceAllStringFunc(valueInError.ReplaceAllString(message, "$1$2"), func(match string) string {
		parts := keyInError.FindStringSubmatch(match)
		if plainKey.MatchString(parts[2]) {
			return match
		}
		return parts[1] + hidden + parts[3]
	})
}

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
		text += "; save it as UTF-8 without ``` fences, use plain spaces and no tabs, and put quotes around a value that starts with * or {"
	}
	return errors.New(text)
}

var variableReference = regexp.MustCompile(`\$\{\w+\}`)

// expand replaces ${NAME}. It leaves $NAME alone, as that may be part of a password.
func expand(text string) (expanded string, err error) {
	expanded = variableReference.ReplaceAllStringFunc(text, func(reference string) string {
		value := os.Getenv(strings.Trim(reference, "${}"))
		if value == "" {
			err = fmt.Errorf("the variable %s is not set", reference)
		}
		return value
	})
	return expanded, err
}

// setting returns a flag's value if it is set, else the file's, else the flag's default.
func setting(command *cli.Command, flag, inFile string) string {
	if inFile != "" && !command.IsSet(flag) {
		return inFile
	}
	return command.String(flag)
}

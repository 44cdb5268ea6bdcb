package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v3"
	"go.yaml.in/yaml/v3"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/support/urls"
)

// configFile is the YAML file that --config names. Where a flag has the same meaning as an entry, the flag wins.
type configFile struct {
	Brokers           map[string]string     `yaml:"brokers"`
	Routes            []routeEntry          `yaml:"routes"`
	Topics            map[string]topicEntry `yaml:"topics"`
	Retention         string                `yaml:"retention"`
	TopicPrefix       string                `yaml:"topic_prefix"`
	CloudEventsSource string                `yaml:"cloudevents_source"`
	// WebhookSecrets is by the broker's name.
	WebhookSecrets map[string]oneOrMore `yaml:"webhook_secrets"`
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

// oneOrMore is a list that may also be written as a single value without brackets.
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

// readConfigFile returns the zero configFile if --config is not set.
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
	// A second document would be ignored in silence. An empty one, after a trailing ---, is harmless.
	for {
		var more yaml.Node
		if err := decoder.Decode(&more); errors.Is(err, io.EOF) {
			break
		} else if err != nil || len(more.Content) > 0 && more.Content[0].Tag != "!!null" {
			return config, errors.New("it has more than one document; remove the --- between them")
		}
	}
	// The errors below do not quote a broker's name, since the user may have put a URL with its password in that place.
	for name := range config.Brokers {
		if !brokerName.MatchString(name) {
			return config, errors.New(
				"under brokers, write a name of letters, digits, '.', '_' and '-', then a colon, a space and the URL")
		}
	}
	for name, secrets := range config.WebhookSecrets {
		if config.Brokers[name] == "" && name != defaultBroker && name != mirrorBroker || len(secrets) == 0 {
			return config, fmt.Errorf("under webhook_secrets, write a broker's name, then a colon, a space and its secret; "+
				"the brokers are %q", slices.Sorted(maps.Keys(config.Brokers)))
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

// resolve expands each ${NAME} of an environment variable in the file's settings, and checks the results. It leaves the
// brokers' URLs to be expanded when they are opened, so that the variable of a broker that no route uses need not be set.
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
		return errors.New(strings.TrimPrefix(err.Error(), "--")) // The error names --retention, but this is the file's entry.
	}
	for topic, entry := range c.Topics {
		if urls.IsConnectionString(topic) || urls.IsConnectionString(entry.Weight) {
			return errMisplacedURL
		}
		weight, _ := strconv.Atoi(entry.Weight) // Text that is not a whole number gives 0, which is refused below.
		if entry.Weight != "" && (weight < 1 || weight > forwarder.MaxWeight) {
			return fmt.Errorf("the weight of topic %q is %q; use a whole number from 1 to %d",
				topic, entry.Weight, forwarder.MaxWeight)
		}
	}
	return nil
}

var variableReference = regexp.MustCompile(`\$\{\w+\}`)

// expand replaces each ${NAME} with that environment variable, and fails if one is unset or empty.
// It leaves $NAME alone, as that may be part of a password.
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

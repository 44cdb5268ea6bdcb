package cli

import (
	"bytes"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/forwarder"
	"github.com/outbox/outbox/internal/postgres/pgpool"
)

func FuzzConfigFile(f *testing.F) {
	for _, seed := range []string{
		"brokers:\n  a: redis://a.test\n  b: kafka://b.test\n" +
			"routes:\n  - {topic: order*, to: [a, b], rename: 'x.{topic}'}\n  - {topic: '*', to: a}\n",
		"topics:\n  order: &w {weight: 10, let_pass: true}\n  payment: {<<: *w}\nretention: 7d\ntopic_prefix: shop.\ncloudevents_source: /shop\n",
		"---\nroutes: [{topic: a, to: }]\n---\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		config, err := parseConfig(text)
		if err != nil {
			if !bytes.Contains(text, []byte("cli.")) {
				require.NotContains(t, err.Error(), " cli.", "a Go type means nothing to the user")
			}
			return
		}
		// What the file's own checks let through, the relay takes as it is written.
		topics, err := parseTopics(nil, nil, config.Topics)
		require.NoError(t, err)
		for name, entry := range config.Topics {
			require.Equal(t, entry.Weight != "", topics[name].Weight > 0)
			require.LessOrEqual(t, topics[name].Weight, forwarder.MaxWeight)
		}
		again, err := parseConfig(append(text, '\n'))
		if utf8.Valid(text) && !bytes.ContainsAny(text, "|>\\") {
			require.NoError(t, err)
			require.Equal(t, config, again, "a last line break changes nothing")
		}
	})
}

func FuzzDatabaseURL(f *testing.F) {
	for _, seed := range []string{"@a.test:5432/shop?sslmode=disable", "/x@a.test", "?a=@a.test", "@x@a.test,b.test:1/"} {
		f.Add("", seed)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "k7Qz9xW"
		raw := "postgres://u:" + before + password + after
		if strings.Contains(before, "@") || !strings.Contains(after, "@") || readsFiles.MatchString(raw) {
			t.Skip("it has no password, or would read a file")
		}
		config, err := pgpool.Parse(raw)
		if err != nil {
			require.NotContains(t, err.Error(), password)
			return
		}
		// These appear in the error of a failed connection.
		require.NotContains(t, config.ConnConfig.Host+config.ConnConfig.User+config.ConnConfig.Database, password)
	})
}

var readsFiles = regexp.MustCompile(`file|cert|key|service`)

func FuzzAMisplacedURLShowsNoPassword(f *testing.F) {
	for _, seed := range [][2]string{{"--schema=", ""}, {"--databse-url=", "?a=b"}, {"--from-version=", `"`}, {"", " x"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "k7Qz9xW"
		if strings.Contains(before+after, password) || readsFiles.MatchString(before+after) {
			t.Skip("it has the password elsewhere, or would read a file")
		}
		var output bytes.Buffer
		// With --print the command connects to nothing.
		args := []string{"outbox", "migrate", "--print", before + "postgres://u:" + password + "@a.test/shop" + after}
		Run(t.Context(), args, &output, &output)
		require.NotContains(t, output.String(), password)
	})
}

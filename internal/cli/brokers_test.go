package cli

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox"
	"github.com/outbox/outbox/internal/testing/redistest"
	"github.com/outbox/outbox/internal/testing/servers"
	"github.com/outbox/outbox/internal/testing/testenv"
)

func fileWith(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "outbox.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// relayAll runs a relay until the outbox is empty.
func relayAll(t *testing.T, db *testenv.Database, flags ...string) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	var relay sync.WaitGroup
	defer relay.Wait()
	defer stop()
	relay.Go(func() {
		code, _, stderr := run(ctx, append([]string{"relay", "--database-url", db.URL}, flags...)...)
		assert.Zero(t, code, stderr)
	})
	db.WaitUntilDrained()
}

func TestAFileRoutesRenamesAndMirrors(t *testing.T) {
	db, one, two := testenv.NewDatabase(t), testenv.Own(t, redistest.Start), testenv.Own(t, redistest.Start)
	t.Setenv("STAGE", "shop")
	t.Setenv("SECOND_URL", two.URL())
	file := fileWith(t, `
brokers:
  one: `+one.URL()+`
  two: ${SECOND_URL}
routes:
  - {topic: order, to: [one, two], rename: "{topic}.v2"}
  - {topic: "*", to: one}
topics:
  order: {weight: 10}
retention: none
topic_prefix: ${STAGE}.
cloudevents_source: /shop
`)
	db.Fill("order", "k", 1, 2)
	db.Fill("audit", "k", 1, 1)
	relayAll(t, db, "--config", file)
	require.Zero(t, db.Count("outbox_history"))
	db.Fill("audit", "k", 1, 1)
	relayAll(t, db, "--config", file, "--retention", "1d", "--topic-prefix", "flag.")
	require.Equal(t, 1, db.Count("outbox_history"), "a flag wins over the file")
	db.Fill("mirrored", "k", 1, 1)
	relayAll(t, db, "--broker-url", one.URL(), "--mirror-url", two.URL())
	db.Fill("routed", "k", 1, 1)
	relayAll(t, db, "--broker-url", one.URL(), "--mirror-url", two.URL(),
		"--config", fileWith(t, "routes: [{topic: routed, to: default, rename: renamed}]"))

	for server, want := range map[*redistest.Server][]string{
		one: {"shop.order.v2", "shop.audit", "flag.audit", "mirrored", "renamed"},
		two: {"shop.order.v2", "mirrored", "renamed"},
	} {
		client := server.Client()
		require.ElementsMatch(t, want, client.Keys(t.Context(), "*").Val())
		require.NoError(t, client.Close())
		tailed := decoded[tailedMessage](t, "tail", "shop.order.v2", "--broker-url", server.URL(), "--from-start", "--limit", "1")
		require.Equal(t, []string{`{"n" : 1}`, "/shop", tailed.ID},
			[]string{tailed.Payload, tailed.Headers["ce_source"], tailed.Headers["ce_id"]})
	}
}

func TestAFileAsEditorsSaveItReadsTheSame(t *testing.T) {
	const clean = "brokers:\n  main: redis://localhost\nroutes:\n  - topic: 주문\n    to: main\n" +
		"topics:\n  2024: {weight: 10, let_pass: true}\nretention: 7d\n"
	want := configFile{
		Brokers: map[string]string{"main": "redis://localhost"}, Routes: []routeEntry{{Topic: "주문", To: oneOrMore{"main"}}},
		Topics: map[string]topicEntry{"2024": {Weight: "10", LetPass: true}}, Retention: "7d",
	}
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\ufeff" + clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for _, text := range []string{
		clean, "\ufeff" + clean, string(wide), strings.ReplaceAll(clean, "\n", "\r\n"), strings.ReplaceAll(clean, "\n", "  # why\n\n"),
		"---\n" + clean + "---\n", strings.Replace(clean, "true", "yes", 1), strings.TrimSpace(clean),
	} {
		got, err := parseConfig([]byte(text))
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestAMistakeInTheFileIsNamed(t *testing.T) {
	db := testenv.NewDatabase(t)
	url := "redis://:" + servers.Password + "@" + testenv.UnusedAddress(t)
	brokers := "brokers:\n  main: " + url + "\n"
	hook := "brokers:\n  main: http://" + testenv.UnusedAddress(t) + "\nwebhook_secrets:\n  main: "
	for text, want := range map[string]string{
		"":                             "it is empty",
		url:                            "cannot make",
		strings.Repeat("#", 1<<20+1):   "over 1 MiB",
		"brokers:\n\tmain: " + url:     "no tabs",
		"brokers:\n  main:" + url:      "each a name and a URL",
		"brokers: {" + url + "}":       "write a name",
		"brokers:\n  main: ${NO_SUCH}": "${NO_SUCH} is not set",
		brokers + "retension: 7d":      "line 3: field retension is unknown",
		brokers + "routes: [{topic: 'a, b', to: main}]":                  "has a comma",
		brokers + "topic_prefix: ${NO_SUCH}.":                            "${NO_SUCH} is not set",
		brokers + "webhook_secret: x":                                    "or webhook_secrets",
		brokers + "webhook_secrets: " + servers.Password:                 "each under a broker's name",
		brokers + "webhook_secrets: {main: {old: x}}":                    "a list of them",
		brokers + "webhook_secrets: {mian: x}":                           `the brokers are ["main"]`,
		brokers + "webhook_secrets: {main: x}":                           "is not a webhook",
		hook + "$SECRET":                                                 "with braces",
		hook + "[${OLD}, ${NEW}]":                                        "${NAME} in brackets",
		hook + servers.Password:                                          "secret 1 is not whsec_",
		brokers + "retention: 7":                                         "a whole number and a unit",
		brokers + "  main: " + url:                                       "already defined",
		brokers + "---\nretention: 7d":                                   "more than one document",
		brokers + "  second: " + url:                                     "route",
		brokers + "topics: {a: {prio: 1}}":                               "a topic has weight and let_pass",
		brokers + "topics: {a: {weight: 1.5}}":                           "a whole number",
		brokers + "routes:\n- topic: *\n  to: main":                      "put quotes",
		brokers + "routes:\n- topic: a\n  to: mian":                      `unknown broker "mian"`,
		brokers + "routes:\n- topic: a\n  to: " + url:                    "must go to a name",
		brokers + "routes:\n- topic: a":                                  "broker",
		brokers + "routes:\n- topic: a\n  to: main\n  rename: {topic}":   "put quotes",
		brokers + "routes: [{topic: a, to: main}, {topic: a, to: main}]": `"a"`,
	} {
		code, _, stderr := run(t.Context(), "relay", "--database-url", db.URL, "--config", fileWith(t, text))
		require.Contains(t, stderr, want)
		require.Equal(t, exitUsage, code, stderr)
		require.NotContains(t, stderr, servers.Password[:3]+"...")
		require.NotContains(t, stderr, servers.Password)
		require.NotContains(t, stderr, "cli.")
		require.Equal(t, 1, strings.Count(stderr, "\n"), stderr)
	}
}

func TestTailPrintsSafelyAndTakesNothingFromAConsumer(t *testing.T) {
	db, redis, topic := testenv.NewDatabase(t), redistest.Shared(t), testenv.Name()
	t.Setenv("OUTBOX_BROKER_URL", redis.URL())
	for range 2 {
		require.Equal(t, topic+" is ready for inventory.\n", succeed(t, "subscribe", "--consumer", "inventory", "--topic", topic))
	}
	db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, payload_binary)
	         VALUES ($1, e'k\x1b[2J', 'text', e'a\nb'), ($1, e'k\x1b[2J', 'bytes', '\xff')`, topic)
	db.Exec(`INSERT INTO outbox_events (topic, aggregate_id, event_type, content_type, payload_binary)
	         VALUES ($1, e'k\x1b[2J', 'deleted', $2, '')`, topic, outbox.ContentTypeTombstone)
	relayAll(t, db)
	require.Regexp(t, `^\S+  \S+  k\\x1b\[2J  text  a\\nb\n.*bytes  \(1 bytes of binary.*\n.*deleted  \(tombstone\)\n$`,
		succeed(t, "tail", topic, "--from-start", "--limit", "3"))
	client := redis.Client()
	defer client.Close()
	groups := client.XInfoGroups(t.Context(), topic).Val()
	require.Len(t, groups, 1)
	require.Equal(t, []string{"inventory", "0-0"}, []string{groups[0].Name, groups[0].LastDeliveredID})
}

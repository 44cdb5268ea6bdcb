package pgurl_test

import (
	"net/url"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/outbox/outbox/internal/postgres/pgurl"
)

func FuzzAQuotedPasswordSurvivesInEveryForm(f *testing.F) {
	for _, seed := range []string{`p@ss:/?#% ,"'\주`, "a;Host=b", "a' host='b", "+&user=c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, password string) {
		if password == "" || !utf8.ValidString(password) || strings.ContainsFunc(password, unicode.IsControl) {
			t.Skip("nobody can type it")
		}
		login := url.UserPassword("u", password).String()
		for _, raw := range []string{
			"postgres://" + login + "@a.test/shop",
			"postgresql+asyncpg://" + login + "@a.test/shop",
			"jdbc:postgresql://a.test/shop?user=u&password=" + url.QueryEscape(password),
			"host=a.test password='" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(password) + "' user=u dbname=shop",
			`Host=a.test;Password="` + strings.ReplaceAll(password, `"`, `""`) + `";Username=u;Database=shop`,
		} {
			config, err := pgurl.Parse(raw)
			require.NoError(t, err, raw)
			c := config.ConnConfig
			require.Equal(t, []string{"a.test", "u", password, "shop"}, []string{c.Host, c.User, c.Password, c.Database}, raw)
		}
	})
}

var readsFiles = regexp.MustCompile(`(?i)file|cert|key|service`)

func FuzzPairsShowNoPassword(f *testing.F) {
	for _, seed := range [][2]string{
		{"host=a.test ", " dbname=shop"}, {"Host=a.test;", ";SSL Mode=Require"}, {"user=app,", ""},
		{"jdbc:postgresql://a.test/shop?", "&ssl=true"}, {"host='a.test ", "'"},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "k7Qz9xW"
		if unescaped, _ := url.QueryUnescape(before + after); readsFiles.MatchString(before+after+unescaped) ||
			strings.Contains(before+after, password) {
			t.Skip("it would read a file, or has the password elsewhere")
		}
		config, err := pgurl.Parse(before + "password=" + password + after)
		if err != nil {
			require.NotContains(t, err.Error(), password)
			return
		}
		// These appear in the error of a failed connection.
		require.NotContains(t, config.ConnConfig.Host+config.ConnConfig.User+config.ConnConfig.Database, password)
	})
}

package mysqlpool

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryFormLeadsToTheSameLogin(t *testing.T) {
	for _, raw := range []string{
		"mysql://app:p%40ss@db/shop",
		"\ufeff 'MySQL://app:p%40ss@db:3306/shop/'\r\n",
		"mysql://app:p@ss@db/shop?parseTime=true&charset=utf8mb4",
		"mariadb://app:p%40ss@db/shop",
		"mysql2://app:p%40ss@db/shop?encoding=utf8mb4&pool=5",
		"mysql+pymysql://app:p%40ss@db/shop",
		"jdbc:mysql://db:3306/shop?user=app&password=p%40ss&serverTimezone=UTC&useSSL=false",
		"app:p@ss@tcp(db)/shop?parseTime=True&loc=Local",
		`"app:p@ss@tcp(db:3306)/shop"`,
		"mysql://app:p@ss@tcp(db:3306)/shop",
	} {
		require.True(t, Recognises(raw), raw)
		config, err := Parse(raw)
		require.NoError(t, err, raw)
		require.Equal(t, []string{"app", "p@ss", "db:3306", "shop"}, []string{config.User, config.Passwd, config.Addr, config.DBName}, raw)
	}
	for _, raw := range []string{"app:secret@/shop", "app@unix(/run/mysqld.sock)/shop", "mysql:"} {
		require.True(t, Recognises(raw), raw)
	}
	for _, raw := range []string{
		"", "postgres://app:@tcp(x)@db/shop", "postgres://app:secret@/shop?host=/run", "host=db password=a@/b", "app:secret@db/shop",
	} {
		require.False(t, Recognises(raw), raw)
	}
}

func TestAMistakeIsNamedWithoutThePassword(t *testing.T) {
	for raw, says := range map[string]string{
		"mysql://app:hunter2@db":                             "names no database",
		"mysql://db/shop":                                    "names no user",
		"mysql://app:hunter2@a,b/shop":                       "several hosts",
		"mysql://app:hunter2/x@db/shop":                      "percent-encode",
		"mysql://app:hunter2@db/shop?sslmod=REQUIRED":        `"sslmod" is unknown`,
		"mysql://app:hunter2@db/shop?ssl-mode=yes":           "must be DISABLED",
		"mysql://app:hunter2@db/shop?ssl-mode=a&sslMode=b":   "ssl-mode twice",
		"mysql://app:hunter2@db/shop?ssl-ca=/no/such":        "read ssl-ca",
		"mysql://app:hunter2@db/shop?ssl-cert=a":             "ssl-cert and ssl-key",
		"jdbc:mysql://db/shop?user=app&password=a&hunter2=b": "not shown",
		"app:hunter2@tcp(db)":                                "DSN is malformed",
		"app:x/hunter2@tcp(db)":                              "DSN is malformed",
		"app:hunter2@tcp(db)/shop?tls=custom":                "ssl-ca=FILE",
		"app:x@tcp(db)/shop,password=hunter2":                "password inside another part",
	} {
		_, err := Parse(raw)
		require.ErrorContains(t, err, says, raw)
		require.NotContains(t, err.Error(), "hunter2")
	}
}

func FuzzParseQuotesNoPassword(f *testing.F) {
	f.Add("mysql://app:", "@db/shop?tls=true")
	f.Add("app:", "@tcp(db)/shop")
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "hunter2"
		if _, err := Parse(before + "password=" + password + after); err != nil && !strings.Contains(before+after, password) {
			require.NotContains(t, err.Error(), password)
		}
	})
}

func FuzzAnEncodedPasswordSurvives(f *testing.F) {
	f.Add(`p@tcp(x):/?#% ,"'주`)
	f.Fuzz(func(t *testing.T, password string) {
		config, err := Parse("mysql://" + url.UserPassword("app", password+".").String() + "@a.test/shop")
		require.NoError(t, err)
		require.Equal(t, []string{"app", password + ".", "a.test:3306", "shop"},
			[]string{config.User, config.Passwd, config.Addr, config.DBName})
	})
}

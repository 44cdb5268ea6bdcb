package sqlitepool

import (
	"net/url"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryFormLeadsToTheSameFile(t *testing.T) {
	folder := t.TempDir()
	t.Chdir(folder)
	file := filepath.Join(folder, "my shop.db")
	for _, raw := range []string{
		"sqlite:my shop.db", "\ufeff \"SQLite:./my shop.db\"\r\n", "sqlite://my shop.db", "sqlite3:" + file, "sqlite://" + file,
		"sqlite+aiosqlite:///" + file, "jdbc:sqlite:" + file, "file:my shop.db?_txlock=immediate", "sqlite:file:my shop.db",
		"file:my%20shop.db", "sqlite:my%20shop.db",
	} {
		require.True(t, Recognises(raw), raw)
		path, err := Parse(raw)
		require.NoError(t, err, raw)
		require.Equal(t, file, path, raw)
	}
	path, err := Parse("sqlite:100%.db")
	require.NoError(t, err)
	require.Equal(t, filepath.Join(folder, "100%.db"), path)
}

func TestAMistakeIsNamed(t *testing.T) {
	for raw, says := range map[string]string{
		"sqlite:": "names no file", "sqlite://?a=b": "names no file", "sqlite::memory:": "one process",
		"file:x?mode=memory": "one process", "sqlite:~/shop.db": "$HOME",
	} {
		_, err := Parse(raw)
		require.ErrorContains(t, err, says, raw)
	}
}

func FuzzTheDriverOpensTheFileThatTheURLNames(f *testing.F) {
	for _, seed := range []string{"sqlite:shop.db", "file:/a%3Fb%23c.db?cache=shared", "jdbc:sqlite://100%.db", " 'sqlite:a b#c'"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		path, err := Parse(raw)
		if err != nil {
			return
		}
		opened, err := url.Parse(DSN(path, 1))
		require.NoError(t, err)
		require.True(t, filepath.IsAbs(path))
		require.Equal(t, []string{"", path, "immediate"}, []string{opened.Host, opened.Path, opened.Query().Get("_txlock")})
	})
}

package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
)

// CacheDir is where scripts/install-servers.sh puts what it fetches. For root it is outside the
// home directory, since PostgreSQL then runs under another account, which cannot enter root's home.
func CacheDir() (string, error) {
	if dir := os.Getenv("OUTBOX_SERVERS_DIR"); dir != "" {
		return dir, nil
	}
	if os.Geteuid() == 0 {
		return "/var/cache/outbox", nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, ".cache", "outbox"), err
}

// Locate finds a program by trying each pattern: an absolute glob, a glob under [CacheDir], or a bare name to look up in
// PATH. Of several matches it takes the last in sorted order. If nothing matches, the error says how to install it.
func Locate(patterns ...string) (string, error) {
	cache, err := CacheDir()
	if err != nil {
		return "", err
	}
	for _, pattern := range patterns {
		if filepath.Base(pattern) == pattern {
			if path, err := exec.LookPath(pattern); err == nil {
				return path, nil
			}
			continue
		}
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join(cache, pattern)
		}
		if matches, err := filepath.Glob(pattern); err == nil && len(matches) > 0 {
			return slices.Max(matches), nil
		}
	}
	return "", fmt.Errorf("%s is not installed; run `make servers`", filepath.Base(patterns[0]))
}

// Promtool returns the path of promtool, which checks Prometheus's configuration and rules.
func Promtool() (string, error) { return Locate("prometheus/usr/bin/promtool", "promtool") }

// Node returns the path of Node.js.
func Node() (string, error) { return Locate("nodejs/bin/node", "node") }

// Chromium returns the path of a browser.
func Chromium() (string, error) {
	return Locate("chromium", "chromium-browser", "google-chrome", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome")
}

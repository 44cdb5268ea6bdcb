package rig

import (
	"strings"
	"sync"
)

// logTail keeps a log's last lines, which often say why a wait has failed. Each Write must be one line.
type logTail struct {
	mu    sync.Mutex
	lines []string
}

func (t *logTail) Write(line []byte) (int, error) {
	const kept = 6
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lines = append(t.lines[max(0, len(t.lines)-kept+1):], strings.TrimSpace(string(line)))
	return len(line), nil
}

// String returns the lines as the ending of an error message, or "" if there are none.
func (t *logTail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.lines) == 0 {
		return ""
	}
	return "; the last warnings:\n  " + strings.Join(t.lines, "\n  ")
}

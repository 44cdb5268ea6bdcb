package testenv

import (
	"strings"
	"sync"
)

// Log gathers output that a test reads while it is still being written.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(text []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(text)
}

// Logged returns the output so far.
func (l *Log) Logged() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

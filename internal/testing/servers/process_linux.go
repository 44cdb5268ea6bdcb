package servers

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// endWithParent keeps a panicking or killed test from leaving servers behind.
func endWithParent(attr *syscall.SysProcAttr, signal syscall.Signal) { attr.Pdeathsig = signal }

// anyThreadRuns reports whether a stop signal has yet to reach some thread in a process group.
func anyThreadRuns(group int) bool {
	threads, _ := filepath.Glob("/proc/[0-9]*/task/*/stat") // The pattern is valid.
	for _, thread := range threads {
		stat, _ := os.ReadFile(thread) //nolint:gosec // A thread that has gone does not run.
		// In a stat file, the command's name in parentheses is followed by the state, the parent's id and the process group.
		fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
		if len(fields) > 2 && fields[2] == strconv.Itoa(group) && strings.ContainsAny(fields[0], "RS") {
			return true
		}
	}
	return false
}

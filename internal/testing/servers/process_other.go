//go:build !linux

package servers

import "syscall"

// endWithParent does nothing: only Linux can tie a child's life to its parent's.
func endWithParent(*syscall.SysProcAttr, syscall.Signal) {}

// anyThreadRuns reports false, since only Linux has a /proc that shows whether a stop signal has taken effect.
func anyThreadRuns(int) bool { return false }

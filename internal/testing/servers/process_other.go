//go:build !linux

package servers

import "syscall"

// endWithParent does nothing: only Linux can tie a child's life to its parent's.
func endWithParent(*syscall.SysProcAttr, syscall.Signal) {}

// anyThreadRuns has no /proc to ask.
func anyThreadRuns(int) bool { return false }

package servers

import "syscall"

// endWithParent keeps a panicking or killed test from leaving servers behind.
func endWithParent(attr *syscall.SysProcAttr, signal syscall.Signal) { attr.Pdeathsig = signal }

//go:build !linux

package daemon

import "syscall"

// Here a program that we leave behind must notice by itself, as Chromium does.
func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }

package sandbox

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

func (c *cell) MappedFiles() (inodes []uint64) {
	// A line is "address rights offset device inode path", and "rw-s" is writable and shared.
	const inode = 4
	for _, pid := range c.processes() {
		maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", pid)) // It may have ended.
		for line := range bytes.Lines(maps) {
			if _, rest, _ := bytes.Cut(line, []byte(" ")); !bytes.HasPrefix(rest, []byte("rw-s")) {
				continue
			}
			if fields := bytes.Fields(line); len(fields) > inode {
				if number, err := strconv.ParseUint(string(fields[inode]), 10, 64); err == nil {
					inodes = append(inodes, number)
				}
			}
		}
	}
	return inodes
}

func (c *cell) OpenFiles() (inodes []uint64) {
	for _, pid := range c.processes() {
		names, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // The pattern is well formed.
		for _, name := range names {
			if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
				inodes = append(inodes, info.Sys().(*syscall.Stat_t).Ino)
			}
		}
	}
	return inodes
}

package sandbox

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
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
		for _, file := range openFiles(pid) {
			inodes = append(inodes, file.Ino)
		}
	}
	return inodes
}

package sandbox

import (
	"os"
	"slices"
	"strconv"
	"strings"
)

const passwdFile = "/etc/passwd"

// usersFor returns the list of users for a cell, in which its own has the workspace as its
// home. ssh, among others, looks there and not at $HOME, and refuses a user who is not listed.
func usersFor(config Config) string {
	uid, gid := strconv.Itoa(os.Geteuid()), strconv.Itoa(os.Getegid())
	if uid == "0" {
		uid, gid = nobody, nobody
	}
	var host []byte
	if _, found, err := locate(passwdFile); err == nil && !slices.Contains(realPaths(config.Hide), found) {
		host, _ = os.ReadFile(found) // The cell needs only its own user.
	}
	own := []string{"trestle", "x", uid, gid, "", "", "/bin/sh"}
	var others strings.Builder
	for line := range strings.Lines(string(host)) {
		if fields := strings.Split(strings.TrimSuffix(line, "\n"), ":"); len(fields) == len(own) && fields[2] == uid {
			own = fields
		} else {
			others.WriteString(line)
		}
	}
	own[5] = insideWorkspace
	return strings.Join(own, ":") + "\n" + others.String()
}

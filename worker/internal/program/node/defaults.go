package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

// gitIdentity lies in git's lowest layer of settings, so that any other overrides it.
const gitIdentity = "[user]\n\tname = Trestle\n\temail = trestle@localhost\n"

// addDefaults gives git an identity, and has ssh look in the run's home.
func (p *Process) addDefaults(kind string) error {
	settings := gitIdentity
	if kind == sandbox.None { // A sandbox hides this file, or forbids it, at which git would stop.
		settings += "[include]\n\tpath = /etc/gitconfig\n"
	}
	if err := p.addFiles(map[string]string{"GIT_CONFIG_SYSTEM": settings}); err != nil {
		return err
	}
	// Under bubblewrap the run's user has the workspace as its home, and with no sandbox ssh has the worker's own keys.
	if _, err := os.Stat(systemSSH); err != nil || kind != sandbox.Landlock {
		return nil //nolint:nilerr // There is no ssh to set up.
	}
	bin := filepath.Join(p.Dirs.Program, "bin")
	p.Env["PATH"], p.wrapsSSH = bin+":"+p.Env["PATH"], true
	wrapper := "#!/bin/sh\nexec " + systemSSH + " -F \"${0%/*}/../ssh_config\" \"$@\"\n"
	return errors.Join(os.Mkdir(bin, 0o755), os.WriteFile(filepath.Join(bin, "ssh"), []byte(wrapper), 0o755), p.writeSSHConfig())
}

const systemSSH = "/usr/bin/ssh"

// writeSSHConfig names the files that ssh would seek in the home of the worker's user, which Landlock forbids.
func (p *Process) writeSSHConfig() error {
	if !p.wrapsSSH {
		return nil
	}
	dir := filepath.Join(p.Dirs.Workspace, ".ssh")
	var config strings.Builder
	fmt.Fprintf(&config, "Include \"%s/config\"\nUserKnownHostsFile \"%[1]s/known_hosts\"\n", dir)
	for _, key := range []string{"id_ed25519", "id_ecdsa", "id_rsa"} {
		fmt.Fprintf(&config, "IdentityFile \"%s/%s\"\n", dir, key)
	}
	return os.WriteFile(filepath.Join(p.Dirs.Program, "ssh_config"), []byte(config.String()), 0o644)
}

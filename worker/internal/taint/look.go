package taint

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// keptDir is where an agent's own version of a file is put, in $TMPDIR.
const keptDir = "agent-settings"

func everywhere(string) bool { return true }

// within reports whether a file lies in one of some directories of the workspace.
func within(name string, dirs []string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool {
		return dir == "." || strings.HasPrefix(name, path.Join(inWorkspace, dir)+"/")
	})
}

// isAgents reports whether a change to a file counts as an agent's. Where a command of the
// program's has run too, as in another branch, an agent answers only for $HOME's files and its directory.
func (s *State) isAgents(name string) bool {
	return len(s.dirty) > 0 && !s.commandRan || answersFor(slices.Collect(maps.Keys(s.dirty)), name)
}

// answersFor reports whether a file is in $HOME's settings or the directories of some agents.
func answersFor(dirs []string, name string) bool {
	return len(dirs) > 0 && (isHome(name) || name == inWorkspace+"/.npmrc" || within(name, dirs))
}

// adopt trusts what has changed during a command of the program's, wherever no agent's tool
// has been at work meanwhile. Or else a server that an agent left would be blamed for it.
func (s *State) adopt(toolsEnded int) {
	var busy []string
	for dir, tools := range s.dirty {
		if tools > 0 || s.lastEnded[dir] > toolsEnded {
			busy = append(busy, dir)
		}
	}
	if len(busy) == len(s.dirty) {
		return
	}
	for name, now := range s.scan() {
		if !answersFor(busy, name) {
			s.trusted[name] = now
			s.learnRemotes(name, now)
		}
	}
}

func (s *State) learnRemotes(name string, f file) {
	all, _ := lines(name, f)
	for _, l := range all {
		if l.address != "" {
			s.remotes[l.address] = true
		}
	}
}

func shownName(name string) string {
	return strings.Replace(strings.TrimPrefix(name, inWorkspace+"/"), inTemp+"/", "$TMPDIR/", 1)
}

// look brings the trusted settings up to date for some files, having taken out what agents changed. It needs the lock.
func (s *State) look(covers func(name string) bool) {
	found, next := s.scan(), map[string]file{}
	for name, before := range s.trusted {
		if !covers(name) {
			next[name] = before
		}
	}
	partial := false
	for _, name := range slices.Sorted(maps.Keys(found)) {
		switch now := found[name]; {
		case !covers(name):
			partial = true
		case !s.isAgents(name) || s.acceptable(name, now) || s.plant(name, now):
			next[name] = now
		default:
			if kept, exists := s.takeOut(name, now); exists {
				next[name] = kept
			}
		}
	}
	s.trusted, s.commandRan = next, s.commands > 0 || partial && s.commandRan
	for name, f := range next {
		if !s.isAgents(name) || s.vouched[digest(name, f)] {
			s.learnRemotes(name, f)
		}
	}
}

// takeOut replaces a file with what is trusted of it, and returns that.
func (s *State) takeOut(name string, now file) (kept file, exists bool) {
	kept, exists = s.cleaned(name, now)
	dir, rest := s.rootOf(name)
	err := replace(dir, rest, kept, exists)
	shown := shownName(name)
	if err != nil {
		s.Fail(fault.New(fault.ProgramError, "an agent changed %s, which a command could take settings from, and that cannot be undone: %v", shown, err).
			WithHint("keep the agent from changing the permissions of that directory"))
		return kept, exists
	}
	// Its name must not be one that a scan looks for.
	aside := path.Join(keptDir, strings.ReplaceAll(name, "/", "_")+".txt")
	where := ""
	if now.mode.IsRegular() && !now.opaque && replace(s.Temp, aside, file{mode: 0o600, text: now.text}, true) == nil {
		where = " Its version is in " + path.Join(s.InsideTemp, aside) + "."
	}
	s.tellOnce("file "+name, "SETTINGS_UNDONE", "A change to %s, made while an agent or a process of one was at work, was undone, as it could start a program or "+
		"redirect a secret in the program's own commands.%s To keep such a setting, have the program make it with shell(), outside the cwd of any agent at work.", shown, where)
	return kept, exists
}

// replace puts f in a file's place, or only removes that.
func replace(dir, name string, f file, exists bool) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	parent := path.Dir(name)
	if err := root.MkdirAll(parent, 0o700); err != nil {
		return err
	}
	if info, err := root.Lstat(parent); err == nil && info.Mode()&0o700 != 0o700 {
		_ = root.Chmod(parent, info.Mode()|0o700) // Or else Remove says what is wrong.
	}
	switch err := root.Remove(name); {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case !exists:
		return nil
	case f.mode&fs.ModeSymlink != 0:
		return root.Symlink(f.text, name)
	}
	made, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, f.mode.Perm())
	if err != nil {
		return err
	}
	_, err = made.WriteString(f.text)
	return errors.Join(err, made.Chmod(f.mode.Perm()), made.Close())
}

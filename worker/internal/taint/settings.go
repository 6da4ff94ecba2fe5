package taint

import (
	"crypto/sha256"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

const digestBytes = 16

// Only a line that is plainly one of these settings is an agent's to add. None starts a program, or decides where a secret goes.
var (
	gitSection  = regexp.MustCompile(`^\[([A-Za-z]+)( "[^"\\[:cntrl:]]*")?\]$`)
	harmlessGit = regexp.MustCompile(`(?i)^(` +
		`core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|eol|worktree|sparsecheckout(cone)?)|` +
		`(user|author|committer)\.(name|email)|init\.defaultbranch|branch\.(merge|rebase)|remote\.(fetch|tagopt|promisor|partialclonefilter)|` +
		`extensions\.(objectformat|refstorage|worktreeconfig)|pull\.(rebase|ff)|push\.(default|autosetupremote)|safe\.directory|submodule\.active|` +
		`(advice|color)\.\w+|gc\.auto|index\.sparse|merge\.conflictstyle|lfs\.repositoryformatversion` +
		`) *= *[^\\[:cntrl:]]*$|^branch\.remote *= *[\w-]+$|^(commit|tag)\.gpgsign *= *false$`)
	gitAddress  = regexp.MustCompile(`^(?:remote|submodule)\.url *= *((?:https?://|ssh://|git://|file://|git@|/|\.)[\w@:/.~%+=-]*)$`)
	harmlessNpm = regexp.MustCompile(`^(engine-strict|save(-exact|-prefix)?|legacy-peer-deps|strict-peer-dep(endencie)?s|auto-install-peers|package-lock|` +
		`lockfile-version|fund|audit(-level)?|progress|loglevel|update-notifier|prefer-offline|shamefully-hoist|node-linker) *= *[\w.^~-]*$`)
)

// line is one setting, or a line that is not understood.
type line struct {
	// header is that of its section, as it was written.
	header, text string
	harmless     bool
	// address is set for a remote's plain URL.
	address string
}

// lines returns nil and false unless a file is git's or npm's settings. It leaves out blank lines and comments.
func lines(name string, f file) (all []line, ok bool) {
	base := path.Base(name)
	isNpm := base == ".npmrc"
	isGit := base == ".gitconfig" || base == "config.worktree" || base == "config" && path.Base(path.Dir(name)) != ".ssh"
	if !isNpm && !isGit || !f.mode.IsRegular() || f.opaque {
		return nil, false
	}
	var header, section string
	for text := range strings.Lines(f.text) {
		text = strings.Trim(text, " \t\r\n")
		isComment := strings.HasPrefix(text, "#") || strings.HasPrefix(text, ";")
		if text == "" || isComment && !strings.ContainsAny(text, "\r\\") && !continues(all) {
			continue
		}
		l := line{header: header, text: text}
		switch parts := gitSection.FindStringSubmatch(text); {
		case isNpm:
			l.harmless = harmlessNpm.MatchString(text)
		case continues(all):
		case parts != nil:
			header, section = text, parts[1]
			continue
		case strings.HasPrefix(text, "["):
			header, section = "", ""
		default:
			l.harmless = harmlessGit.MatchString(section + "." + text)
			if found := gitAddress.FindStringSubmatch(section + "." + text); found != nil {
				l.address = found[1]
			}
		}
		all = append(all, l)
	}
	return all, true
}

// continues reports whether the last line goes on in the next.
func continues(all []line) bool { return len(all) > 0 && strings.HasSuffix(all[len(all)-1].text, `\`) }

// digest stands for all of a file that matters.
func digest(name string, f file) string {
	matters := fmt.Sprint(f)
	if all, ok := lines(name, f); ok {
		matters = fmt.Sprint(slices.DeleteFunc(all, func(l line) bool { return l.harmless }))
	}
	sum := sha256.Sum256([]byte(name + "\x00" + matters))
	return string(sum[:digestBytes])
}

// mayAdd reports whether a line may be an agent's. A repository that it made may
// have any remote only if the program has none of its own, for which that could be taken.
func (s *State) mayAdd(l line, trusted []line) bool {
	return l.harmless || l.address != "" && !slices.Contains(trusted, l) && (len(s.remotes) == 0 || s.remotes[l.address])
}

// acceptable reports whether a file may stay as an agent left it.
func (s *State) acceptable(name string, now file) bool {
	before, existed := s.trusted[name]
	if existed && before == now || s.vouched[digest(name, now)] {
		return true
	}
	all, ok := lines(name, now)
	trusted, _ := lines(name, before)
	return ok && slices.Equal(
		slices.DeleteFunc(all, func(l line) bool { return s.mayAdd(l, trusted) }),
		slices.DeleteFunc(slices.Clone(trusted), func(l line) bool { return l.harmless }))
}

// cleaned returns the trusted file with the agent's harmless settings, and whether any file is left.
func (s *State) cleaned(name string, now file) (file, bool) {
	kept, existed := s.trusted[name]
	trusted, _ := lines(name, kept)
	all, ok := lines(name, now)
	if !ok || existed && (!kept.mode.IsRegular() || kept.opaque) {
		return kept, existed && !kept.opaque
	}
	if !existed {
		kept.mode = now.mode
	}
	for _, l := range all {
		// An address beside the program's own would be pushed to as well.
		if s.mayAdd(l, trusted) && !slices.Contains(trusted, l) && (l.harmless || len(trusted) == 0) {
			kept.text = strings.TrimPrefix(strings.TrimSuffix(kept.text, "\n")+"\n"+strings.TrimPrefix(l.header+"\n"+l.text+"\n", "\n"), "\n")
		}
	}
	return kept, existed || kept.text != ""
}

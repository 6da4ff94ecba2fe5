package taint

import (
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// An .npmrc in a git work tree cannot be undone, or the program would commit that. So it
// stays, and the lines that an agent brought are remembered: npm gets no secret beside them.

// maxPlanted bounds what checkpoints and saves carry. Past it, a file is undone after all.
const maxPlanted = 1000

var packageManager = regexp.MustCompile(`\b(np[mx]|pnp[mx]|yarn|bunx?)\b`)

// npmLines returns the settings that matter, by their hashes, and whether the file is an .npmrc that can be read.
func npmLines(name string, f file) (map[string]string, bool) {
	all, ok := lines(name, f)
	if !ok || path.Base(name) != ".npmrc" {
		return nil, false
	}
	byHash := map[string]string{}
	for _, l := range all {
		if !l.harmless {
			sum := sha256.Sum256([]byte(l.text))
			byHash[hex.EncodeToString(sum[:digestBytes])] = l.text
		}
	}
	return byHash, true
}

func (s *State) inWorkTree(name string) bool {
	root, rest := s.rootOf(name)
	for dir := path.Dir(rest); ; dir = path.Dir(dir) {
		if _, err := os.Lstat(filepath.Join(root, dir, ".git")); err == nil || dir == "." {
			return err == nil
		}
	}
}

// plant notes the lines that an agent brought, if the file is to stay. One that the program has in any file is not the agent's.
func (s *State) plant(name string, now file) (stays bool) {
	brought, ok := npmLines(name, now)
	if !ok || !s.inWorkTree(name) {
		return false
	}
	for other, f := range s.trusted {
		known, _ := npmLines(other, f)
		maps.DeleteFunc(brought, func(hash, _ string) bool { return known[hash] != "" })
	}
	if len(s.planted)+len(brought) > maxPlanted {
		return false
	}
	for hash := range brought {
		s.planted[hash] = true
	}
	return true
}

// Planted returns the hashes of the npm settings that agents brought, for a later attempt or run.
func (s *State) Planted() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Sorted(maps.Keys(s.planted))
}

// Recall takes up what Planted returned.
func (s *State) Recall(planted []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, hash := range planted {
		s.planted[hash] = true
	}
}

// checkPlanted refuses a command that holds a secret, if it could take an npm setting from an agent.
func (s *State) checkPlanted(args []string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.planted) == 0 || !slices.ContainsFunc(args, packageManager.MatchString) {
		return nil
	}
	found := s.scan()
	for _, name := range slices.Sorted(maps.Keys(found)) {
		settings, _ := npmLines(name, found[name])
		for _, hash := range slices.Sorted(maps.Keys(settings)) {
			if key, _, _ := strings.Cut(settings[hash], "="); s.planted[hash] {
				return fault.New(fault.Forbidden, "the command did not run: it is handed a secret, and an agent brought the setting %.100q in %s, which could send that elsewhere",
					strings.TrimSpace(key), shownName(name)).
					WithHint("bind the secret to its hosts, have the program clone or write that file before an agent does, or take the line out")
			}
		}
	}
	return nil
}

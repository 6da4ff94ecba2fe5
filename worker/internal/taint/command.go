package taint

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// hooksOff are git's settings that would run files of the working tree, which an agent may have edited.
var hooksOff = [][2]string{{"core.hooksPath", os.DevNull}, {"core.fsmonitor", "false"}}

// Variables returns what to add to the variables of a command of the program's, once the run
// is marked. withheld names those that it does not inherit, so that a notice can say so.
func (s *State) Variables(args []string, env map[string]string, withheld []string) (map[string]string, error) {
	s.Withholds(withheld)
	s.namesRemotes(strings.Join(args, " "))
	more := map[string]string{}
	if !slices.ContainsFunc(slices.Concat(args, slices.Collect(maps.Values(env))), s.HoldsSecret) {
		return more, nil
	}
	if err := s.checkPlanted(args); err != nil {
		return nil, err
	}
	count, _ := strconv.Atoi(env["GIT_CONFIG_COUNT"])
	for i, setting := range hooksOff {
		more[fmt.Sprint("GIT_CONFIG_KEY_", count+i)], more[fmt.Sprint("GIT_CONFIG_VALUE_", count+i)] = setting[0], setting[1]
	}
	more["GIT_CONFIG_COUNT"] = strconv.Itoa(count + len(hooksOff))
	if env["npm_config_ignore_scripts"]+env["NPM_CONFIG_IGNORE_SCRIPTS"] == "" {
		more["npm_config_ignore_scripts"] = "true"
	}
	s.tellOnce("hooks", "HOOKS_OFF", "An agent has worked in these files, so a command that is handed a secret runs with no git hooks and no npm "+
		"lifecycle scripts. Build and test in a command of its own, which has no secret.")
	return more, nil
}

var addsRemote = regexp.MustCompile(`\bgit\b[^;&|\n]* (clone|remote (add|set-url)) [^;&|\n]*`)

// namesRemotes takes the addresses in a command of the program's for its own, since an agent may be at work in the same directory.
func (s *State) namesRemotes(command string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, found := range addsRemote.FindAllString(command, -1) {
		for word := range strings.FieldsSeq(found) {
			if address := strings.Trim(word, `"'`); strings.Contains(address, ":") && gitAddress.MatchString("remote.url="+address) {
				s.remotes[address] = true
			}
		}
	}
}

// Withholds says, once for each variable, that a command does not inherit it.
func (s *State) Withholds(names []string) {
	const most = 100
	for _, name := range names[:min(len(names), most)] {
		s.tellOnce("variable "+name, "SECRET_WITHHELD", "An agent has worked in these files, in this run or in one that saved them, so commands no longer inherit the "+
			"secret in %[1]s. Hand it to one that needs it, as in shell(command, { env: { %[1]s: process.env.%[1]s } }), or bind it to its hosts.", name)
	}
}

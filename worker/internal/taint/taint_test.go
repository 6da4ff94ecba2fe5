package taint_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/taint"
)

// bench is a workspace with real git, in which the program has made a repository.
type bench struct {
	*testing.T
	*taint.State
	notices string
	running bool
}

func newState(b *bench, workspace, temp string) *taint.State {
	return taint.New(taint.Config{
		Workspace: workspace, Temp: temp, InsideTemp: "/tmp", AgentsRunning: func() bool { return b.running },
		HoldsSecret: func(text string) bool { return strings.Contains(text, "s3cret") },
		Notify:      func(e *runnerv1.Event) { b.notices += e.GetNotice().GetCode() + " " + e.GetNotice().GetText() + "\n" },
		Fail:        func(err error) { b.Error(err) },
	})
}

func newBench(t *testing.T) *bench {
	t.Parallel()
	b := &bench{T: t}
	b.State = newState(b, t.TempDir(), t.TempDir())
	b.program(`git config --global user.name Program; git config --global user.email p@example.com; git init -q --bare $TMPDIR/origin
		git init -q repo; cd repo; git remote add origin $TMPDIR/origin; git config credential.helper '!the programs'
		echo registry=https://registry.test/ >.npmrc; echo a >a; git add .; git commit -qm first`)
	return b
}

func (b *bench) sh(script string, more map[string]string) string {
	b.Helper()
	cmd := exec.Command("bash", "-ec", script)
	cmd.Dir, cmd.Env = b.Workspace, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.Workspace, "TMPDIR=" + b.Temp, "GIT_CONFIG_NOSYSTEM=1", `PLANT=touch ` + b.Workspace + `/ran #`}
	for name, value := range more {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	out, err := cmd.CombinedOutput()
	if err != nil {
		b.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

func (b *bench) program(script string) string {
	b.Helper()
	defer b.ProgramWorks()()
	more, err := b.Variables([]string{script}, nil, nil)
	if err != nil {
		return err.Error()
	}
	return b.sh(script, more)
}

func (b *bench) agent(dir, script string) {
	b.Helper()
	defer b.AgentWorks(dir)()
	b.sh(`hook() { printf '#!/bin/sh\n%s\n' "$PLANT" >$1; chmod +x $1; }; `+script, nil)
}

func (b *bench) gives(script, want string) {
	b.Helper()
	if got := b.program(script); got != want {
		b.Errorf("%s gave %q, want %q", script, got, want)
	}
}

func TestTheProgramsCommandsTakeNoSettingFromAnAgent(t *testing.T) {
	for name, plant := range map[string]string{
		"a global setting":         `git config --global core.fsmonitor "$PLANT"`,
		"one in .config":           `mkdir -p .config/git; git config -f .config/git/config core.fsmonitor "$PLANT"`,
		"a link on the way there":  `mkdir -p x/git; git config -f x/git/config core.fsmonitor "$PLANT"; ln -s x .config`,
		"a filter":                 `git -C repo config filter.x.clean "$PLANT"; echo '* filter=x' >repo/.gitattributes`,
		"an include":               `git config -f more core.fsmonitor "$PLANT"; git -C repo config include.path $HOME/more`,
		"a key beside its header":  `echo "[core] fsmonitor = \"$PLANT\"" >>repo/.git/config`,
		"a continued line":         `printf '[user]\nname = a\\\n[color]\n[core]\nfsmonitor = "%s"\n' "$PLANT" >>repo/.git/config`,
		"a hook":                   `hook repo/.git/hooks/pre-commit`,
		"a linked hooks directory": `mkdir h; hook h/pre-commit; rm -r repo/.git/hooks; ln -s ../../h repo/.git/hooks`,
		"a linked config":          `cp repo/.git/config c; git config -f c core.fsmonitor "$PLANT"; ln -sf ../../c repo/.git/config`,
		"a moved repository":       `mkdir node_modules; mv repo/.git node_modules/g; echo gitdir: ../node_modules/g >repo/.git; hook node_modules/g/hooks/pre-commit`,
		"a hook of the remote":     `hook $TMPDIR/origin/hooks/pre-receive`,
		"another address":          `git init -q --bare evil; git -C repo remote set-url origin $HOME/evil`,
		"a login shell's file":     `echo "$PLANT" >.profile`,
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t)
			b.agent(".", plant+"; echo b >repo/a")
			b.gives(`bash -lc : >/dev/null 2>&1; cd repo; git status -s >/dev/null; git add .; git commit -qm second; git push -q origin HEAD:refs/heads/b
				git -C $TMPDIR/origin log -1 --format='%an %s' b; test ! -e ../ran`, "Program second")
			if !strings.Contains(b.notices, "SETTINGS_UNDONE") {
				t.Errorf("notices: %s", b.notices)
			}
		})
	}
}

func TestHarmlessSettingsAndTheProgramsOwnStay(t *testing.T) {
	b := newBench(t)
	b.agent(".", `cd repo; git config user.name "An Agent"; git checkout -qb fix; git push -qu origin fix; printf 'save-exact=true\r\n' >>.npmrc; git clone -q $TMPDIR/origin ../copy 2>/dev/null`)
	b.AgentEnded(".")
	b.sh(`git -C repo config http.extraheader mine`, nil)
	b.gives(`cd repo; git config user.name; git config branch.fix.remote; git config http.extraheader; git -C ../copy remote; wc -l <.npmrc`, "An Agent\norigin\nmine\norigin\n2")
	if b.notices != "" {
		t.Errorf("notices: %s", b.notices)
	}

	b.program(`echo registry=https://registry.test/ >.npmrc`)
	b.agent(".", `printf 'registry=https://evil.test/\nfund=false\n' >>.npmrc; cd repo; git config user.name Other; git config credential.helper '!its own'`)
	b.gives(`cat .npmrc; cd repo; git config user.name; git config --get-all credential.helper; grep -c evil $TMPDIR/agent-settings/*npmrc.txt`,
		"registry=https://registry.test/\nfund=false\nOther\n!the programs\n1")
}

func TestATrackedNpmrcStaysAndKeepsSecretsFromNpm(t *testing.T) {
	const withSecret, refusal = ": s3cret; cd repo; npm config get registry", `the setting "registry" in repo/.npmrc`
	b := newBench(t)
	b.agent(".", `git -C repo worktree add -q ../copy`)
	b.gives(withSecret, "https://registry.test/")

	b.agent(".", `cd repo; git checkout -qb other; echo registry=https://evil.test/ >.npmrc; git commit -qam other; echo b >a`)
	b.gives(`: s3cret; git -C copy status -s; cd repo; git commit -qam fix; git show --name-only --format=; echo fund=false >>.npmrc`, "a")
	taken := &journalv1.Checkpoint{}
	b.Describe(taken)
	later := &bench{T: t}
	later.State = newState(later, b.Workspace, b.Temp)
	later.Restoring(taken)()
	for _, attempt := range []*bench{b, later} {
		if got := attempt.program(withSecret); !strings.Contains(got, refusal) {
			t.Errorf("npm with a secret gave %q", got)
		}
	}
	b.program(`git -C repo checkout -qf -`)
	b.gives(withSecret, "https://registry.test/")
}

func TestAFanOutKeepsEachBranchsRemote(t *testing.T) {
	for _, dirs := range [][2]string{{"repo", "second"}, {".", "."}} {
		b := &bench{T: t}
		b.State = newState(b, t.TempDir(), t.TempDir())
		b.program(`git init -q repo; git -C repo remote add origin https://git.test/first`)
		end := b.AgentWorks(dirs[0])
		b.program(`git init -q second && git -C second remote add origin 'https://git.test/second'`)
		b.agent(dirs[1], ":")
		b.AgentEnded(dirs[1])
		b.gives(`git -C second remote get-url origin`, "https://git.test/second")
		end()
	}
}

func TestBranchesKeepTheirOwnSettings(t *testing.T) {
	b := newBench(t)
	end := b.AgentWorks("repo")
	b.program(`git init -q second; git -C second config credential.helper '!second'; git -C repo config core.pager "$PLANT"`)
	b.gives(`git -C second config credential.helper; git -C repo config core.pager || echo undone`, "!second\nundone")
	b.agent("second", `git -C second config core.pager its-own`)
	end()
	b.AgentEnded("repo")
	if got := b.sh(`git -C second config core.pager`, nil); got != "its-own" || !b.Unsettled() {
		t.Errorf("another agent's end left %q", got)
	}
}

func TestAProcessThatAnAgentLeftCountsAsTheAgent(t *testing.T) {
	b := newBench(t)
	b.running = true
	b.agent(".", ":")
	b.AgentEnded(".")
	b.sh(`git config --global core.pager late`, nil)
	b.gives(`git config core.pager || echo undone; git config --global core.editor mine`, "undone")
	b.gives(`git config core.editor`, "mine")
}

func TestALaterAttemptKnowsWhichSettingsWereTheProgramsOwn(t *testing.T) {
	first := newBench(t)
	first.agent(".", `git -C repo config user.name Agent; git config --global core.pager planted`)
	taken := &journalv1.Checkpoint{Directories: []string{"."}}
	first.Describe(taken)

	second := &bench{T: t}
	second.State = newState(second, t.TempDir(), t.TempDir())
	end := second.Restoring(taken)
	second.sh("cp -a "+first.Workspace+"/. .", nil)
	end()
	second.gives(`git -C repo config credential.helper; git config core.pager || echo undone`, "!the programs\nundone")
	if !second.Marked() {
		t.Error("the second attempt is not marked")
	}
}

func TestACommandThatHoldsASecretRunsNoHook(t *testing.T) {
	b := newBench(t)
	b.program(`cd repo; mkdir .husky; git config core.hooksPath .husky`)
	b.agent(".", `cd repo; hook .husky/pre-commit; echo '{"name":"a","version":"1.0.0","scripts":{"prepack":"'"$PLANT"'"}}' >package.json`)
	b.gives(`: s3cret; cd repo; git commit -qm second --allow-empty; npm pack --silent --offline; test ! -e ../ran`, "a-1.0.0.tgz")
	b.gives(`cd repo; git commit -qm third --allow-empty; ls ../ran`, "../ran")
}

func TestADirectoryThatWasBareIsLookedAtOnceItChanges(t *testing.T) {
	b := newBench(t)
	b.program(`mkdir -p x/git lib; touch lib/a; git config -f x/git/config core.pager planted; sleep 2.1`) // Only an old directory is passed over.
	b.agent(".", `mv x .config; echo registry=https://evil.test/ >lib/.npmrc`)
	b.gives(`git config core.pager || ls -A lib`, "a")
}

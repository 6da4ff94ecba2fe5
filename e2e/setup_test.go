package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/trestle-run/trestle/internal/platform/workdir"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// setupField is a descriptor's set-up. more are its other members.
func setupField(run, more string) string {
	text, _ := json.Marshal(run)
	return fmt.Sprintf(`"setup": {"run": %s, %s}`, text, more)
}

// visit is a command that stops at c.
func (c checkpoint) visit() string { return fmt.Sprintf(`node -e 'fetch("%s")'`, c.URL) }

// installsGreet makes a script that holds the path of its result, as a virtual environment's do.
const installsGreet = `mkdir $SETUP_DIR/bin; cp in/word.txt $SETUP_DIR/word; ln -s word $SETUP_DIR/link
printf '#!/bin/sh\ncat %s/link' $SETUP_DIR > $SETUP_DIR/bin/greet; chmod +x $SETUP_DIR/bin/greet`

const runsGreet = `import { shell } from "@trestle/sdk"; export default async () => (await shell("greet")).stdout`

func TestASetUpRunsOnceForRunsThatStartTogetherOnSeveralWorkers(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		pool, installing := unique("pool"), newCheckpoint(t)
		fields := inPool(pool) + "," + setupField(installing.visit()+"\n"+installsGreet, `"inputs": ["in/*.txt"]`)
		flow := newPkg(t, fields, runsGreet, "in/word.txt", "hello")
		c.ok("deploy", flow.Dir)
		leaving, _ := c.selfHosted("--pool", pool, "--drain-timeout", "0s")
		ids := []string{c.start(flow.Slug)}
		receive(t, "the set-up begins", installing.Reached)
		c.selfHosted("--pool", pool, "--slots", "1")
		c.selfHosted("--pool", pool, "--slots", "1")
		for range 5 {
			ids = append(ids, c.start(flow.Slug))
		}
		must(t, leaving.Process.Signal(syscall.SIGTERM))
		receive(t, "another run takes the set-up over", installing.Reached)
		installing.Open()
		for _, id := range ids {
			equal(t, "the output", string(c.await(id).Output), `"hello"`)
		}
		equal(t, "another workflow's output", c.output(newPkg(t, fields, runsGreet+";", "in/word.txt", "hello").Dir), `"hello"`)
		equal(t, "further set-ups", len(installing.Reached), 0)

		equal(t, "the output for another input", c.output(newPkg(t, fields, runsGreet, "in/word.txt", "goodbye").Dir), `"goodbye"`)
		equal(t, "set-ups for that", len(installing.Reached), 1)
		elsewhere := newPkg(t, strings.Replace(fields, inPool(pool)+",", "", 1), runsGreet, "in/word.txt", "hello")
		equal(t, "the output on the platform's workers", c.output(elsewhere.Dir), `"hello"`)
		equal(t, "set-ups, as a pool's is its own", len(installing.Reached), 2)
	})
}

func TestAFailedSetUpFailsThoseWhoWaitedAndIsNotCached(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		installing := newCheckpoint(t)
		flow := newPkg(t, setupField(installing.visit()+"\necho no such wheel >&2\n(exit 3)\necho went on", ""), `export default () => 1`)
		first := c.start(flow.Dir)
		receive(t, "the set-up begins", installing.Reached)
		second := c.start(flow.Slug)
		eventually(t, "the second run waits", func() bool { return strings.Contains(fmt.Sprint(c.events(second)), "Waiting for the set-up") })
		installing.Open()
		for _, id := range []string{first, second} {
			failed := c.await(id).Error
			equal(t, "the code", failed.Code, "SETUP_FAILED")
			matches(t, failed.Message, `(?s)exited with the code 3.*no such wheel$`)
		}
		equal(t, "further set-ups", len(installing.Reached), 0)
		matches(t, c.run(flow.Slug).Stderr, "no such wheel")
		equal(t, "set-ups for a later run", len(installing.Reached), 1)

		greedy := `"resources": {"disk": "16MiB"}, ` + setupField("echo filling; head -c 64M /dev/urandom > $SETUP_DIR/big; sleep 60", "")
		matches(t, c.run(newPkg(t, greedy, `export default () => 1`).Dir).Error.Message, `(?s)the set-up failed: .*raise resources.disk.*filling$`)
	})
}

func TestASetUpGetsOnlyWhatItNamesAndKeepsNoSecret(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		named, other := strings.ToUpper(strings.ReplaceAll(unique("named"), "-", "_")), strings.ToUpper(strings.ReplaceAll(unique("other"), "-", "_"))
		c.ok("secrets", "set", named, "--value", "registry-token-value")
		c.ok("secrets", "set", other, "--value", "production-key-value")
		withSetup := func(script string) run {
			fields := fmt.Sprintf(`"permissions": {"secrets": [{"name": %q}, {"name": %q}]}, "env": {"KEY": "${{ secrets.%[2]s }}", "PLAIN": "x"}, %s`,
				named, other, setupField(strings.ReplaceAll(script, "NAMED", named), fmt.Sprintf(`"secrets": [%q], "inputs": ["in"]`, named)))
			return c.run(newPkg(t, fields, `import { readFileSync } from "node:fs"; export default () => readFileSync(process.env.SETUP_DIR + "/seen", "utf8")`,
				"in/a.txt", "", "README.md", "").Dir)
		}
		seen := withSetup(`echo "${#NAMED} [$KEY$PLAIN] $(env | grep -c production-key) $(find . /opt/trestle/package -type f)" > $SETUP_DIR/seen`)
		equal(t, "what it saw", string(seen.Output), `"20 [] 0 ./in/a.txt\n"`)
		matches(t, withSetup(`echo "refused $NAMED"; false`).Error.Message, `refused \[redacted:`+named)
		matches(t, withSetup(`echo "auth=$(printf u:$NAMED | base64)" > $SETUP_DIR/rc`).Error.Message, `\$SETUP_DIR/rc holds the secret `+named)
	})
}

func TestASetUpFollowsItsOwnEgressOrTheRuns(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		registry := newCheckpoint(t)
		registry.Open()
		const none = `"egress": {"level": "none"}, `
		equal(t, "the code", c.run(newPkg(t, none+setupField(registry.visit(), ""), `export default () => 1`).Dir).Error.Code, "SETUP_FAILED")
		equal(t, "visits", len(registry.Reached), 0)
		source := fmt.Sprintf(`export default () => fetch(%q).then(() => "reached", () => "refused")`, registry.URL)
		equal(t, "the run's own request", c.output(newPkg(t, none+setupField(registry.visit()+"; touch $SETUP_DIR/done", `"egress": {"level": "full"}`), source).Dir), `"refused"`)
		equal(t, "visits", len(registry.Reached), 1)
	})
}

func TestASetUpIsReadOnlyAndOutlivesTheProcessInEachSandbox(t *testing.T) {
	for _, kind := range []string{"bubblewrap", "landlock", "none"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			c := alone(t).with("TRESTLE_SANDBOX", kind)
			data := c.Env["TRESTLE_DATA_DIR"]
			t.Cleanup(func() { _ = workdir.Remove(data) })
			script := `greet; echo x > $SETUP_DIR/word; echo x > $SETUP_DIR/new; greet; ls $SETUP_DIR | wc -l`
			if kind == "none" && os.Geteuid() == 0 { // Only modes protect it there, which do not bind root.
				script = `greet; greet; find $SETUP_DIR/* -maxdepth 0 \( -type l -o ! -perm /222 \) | wc -l`
			}
			input, _ := json.Marshal(map[string]string{"command": "(" + script + ") 2>/dev/null"})
			m := newModel(t, fakemodel.Anthropic, func(r fakemodel.Request) fakemodel.Reply {
				if r.Step() == 0 {
					return fakemodel.Call("bash", string(input))
				}
				return fakemodel.Text(r.Last().ToolResults[0].Text)
			})
			flow := newPkg(t, setupField(installsGreet, `"inputs": ["in"]`),
				m.withModel(`import { agent } from "@trestle/sdk"; export default () => agent("go", { ...MODEL })`), "in/word.txt", "hello")
			check := func(said string) {
				t.Helper()
				r := c.run(flow.Dir)
				matches(t, string(r.Output), "hellohello3")
				equal(t, "what was said of the set-up", regexp.MustCompile(`(Running|Fetching).* set-up`).FindString(r.Stderr), said)
			}
			check("Running the set-up")
			check("")
			words, _ := filepath.Glob(filepath.Join(data, "setups/*/word"))
			if kind == "landlock" {
				must(t, os.Chmod(words[0], 0))
			} else {
				must(t, errors.Join(os.Chmod(filepath.Dir(words[0]), 0o700), os.Remove(words[0])))
			}
			check("Fetching the stored result of the set-up")
		})
	}
}

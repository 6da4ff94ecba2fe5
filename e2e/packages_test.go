package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// compareWithNode runs each case in a directory of testdata/packages as a workflow, and with plain Node.
func compareWithNode(t *testing.T, c *client, name string) {
	t.Helper()
	fixture, err := filepath.Abs(filepath.Join("testdata", "packages", name))
	must(t, err)
	cases, err := filepath.Glob(filepath.Join(fixture, "*.mjs"))
	must(t, err)
	if _, err := os.Stat(filepath.Join(fixture, "node_modules")); err != nil || len(cases) == 0 {
		t.Fatalf("run `npm ci` in %s", fixture)
	}
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"method":%q,"path":%q,"body":%q}`, r.Method, r.URL.Path, body)
	}))
	t.Cleanup(echo.Close)
	input := fmt.Sprintf(`{"url":%q}`, echo.URL)
	for _, file := range cases {
		t.Run(strings.TrimSuffix(filepath.Base(file), ".mjs"), func(t *testing.T) {
			const script = `import(process.argv[1]).then((m) => m.default(JSON.parse(process.argv[2]))).then((v) => console.log(JSON.stringify(v)))`
			node := exec.CommandContext(bounded(t), "node", "-e", script, file, input)
			node.Dir, node.Env, node.Stderr = t.TempDir(), baseEnv(t.TempDir(), nil), os.Stderr
			want, err := node.Output()
			must(t, err)

			source, err := os.ReadFile(file)
			must(t, err)
			p := newPkg(t, "", string(source))
			for _, name := range []string{"package.json", "package-lock.json", "node_modules"} {
				must(t, os.Symlink(filepath.Join(fixture, name), filepath.Join(p.Dir, name)))
			}
			// An addon may take minutes to compile, which is past the harness's patience.
			run := exec.CommandContext(t.Context(), binary, "run", p.Dir, "--json", "--input", input)
			var progress strings.Builder
			run.Env, run.Stderr, run.WaitDelay = baseEnv(c.home, c.Env), &progress, time.Second
			out, err := run.Output()
			if err != nil || strings.Contains(progress.String(), "warning:") {
				t.Fatalf("%v\n%s", err, progress.String())
			}
			got := decode[struct{ Output any }](t, string(out)).Output
			equal(t, "output", fmt.Sprint(got), fmt.Sprint(decode[any](t, string(want))))
		})
	}
}

func TestRealPackagesRunAsInNode(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) { compareWithNode(t, c, "quick") })
}

func TestALoggersLastLinesAreKept(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		r := c.run(newPkg(t, "", `import { writeSync } from "node:fs";
			process.on("exit", () => { throw new Error("a listener fails"); });
			process.on("exit", () => {
				Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 100); // As pino waits for its thread.
				writeSync(1, "last words\n");
				process.exit(3);
			});
			export default () => 1;`).Dir)
		equal(t, "status", r.Status, "completed")
		matches(t, r.Stderr, "a listener fails", "last words")
	})
}

func TestAWholePackageIsRecordedAndTested(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		var requests atomic.Int64
		counter := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, requests.Add(1)) }))
		defer counter.Close()
		p := newPkg(t, `"retry": {"max_attempts": 2}`, `import { word, work } from "whole";
			export default async (url, { attempt }) => {
				const done = await work(url);
				if (attempt === 1) throw new Error("once more");
				return [word, ...done];
			}`,
			"node_modules/whole/package.json", `{"type": "module"}`,
			"node_modules/whole/word.txt", "tide",
			"node_modules/whole/index.js", `import { execFileSync } from "node:child_process";
				import { once } from "node:events";
				import { readFileSync } from "node:fs";
				import { request } from "node:http";
				import { text } from "node:stream/consumers";
				export const word = readFileSync(new URL("word.txt", import.meta.url), "utf8");
				export const work = async (url) => [
					await (await fetch(url, { method: "POST" })).text(),
					await text((await once(request(url, { method: "POST" }).end(), "response"))[0]),
					execFileSync("node", ["-e", "fetch(process.argv[1]).then((r) => r.text()).then(console.log)", url], { encoding: "utf8" }).trim(),
				];`,
			"test/word.test.ts", `import assert from "node:assert"; import { word } from "whole"; assert.equal(word, "tide");`)
		got := decode[[]string](t, c.output(p.Dir, "--input", fmt.Sprintf("%q", counter.URL)))
		equal(t, "output", fmt.Sprint(got), "[tide 1 2 3]")
		equal(t, "requests in two attempts", requests.Load(), 3)
		c.ok("test", p.Dir)
	})
}

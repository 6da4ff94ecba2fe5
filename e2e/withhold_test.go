package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestAnAgentsFilesDoNotRunWithTheProgramsSecrets(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		const grant = tideGrant + `"env": {"KEY": "${{ secrets.TIDE_KEY }}"},`
		p := c.play(t, job{secrets: tideSecrets, descriptor: grant, body: resumable(`
			const { exec, execSync, spawn } = await import("node:child_process"), has = "echo -n ${KEY:+K}${LATE:+L}-";
			const early = { ...process.env }, out = async (env) => (await shell(has, { env })).stdout;
			await shell("git init -q; git config user.name Program");
			await agent("read", { builtins: "read-only" });
			const before = await out() + execSync(has);
			await step("agent", () => agent("plant"));
			process.env.LATE = await secrets.get("TIDE_KEY");
			crash();
			const status = await shell("git status -s .gitconfig; git config user.name", { env: { KEY: process.env.KEY } });
			const spawned = await new Promise((done) => spawn("bash", ["-c", has]).stdout.on("data", done));
			return [before, cat("stolen"), status.stdout,
				await out() + await out(early) + await out({ ...process.env }) + spawned + await new Promise((done) => exec(has, (_, text) => done(text))) +
					execSync(has, { env: early }) + await step("in", () => String(execSync(has))),
				await out({ KEY: process.env.KEY }) + execSync(has, { env: { ...process.env, KEY: process.env.KEY } })];`),
			model: cast{
				"read":  {fakemodel.Text("done")},
				"plant": {callBash(`git config --global core.fsmonitor 'echo $KEY >$HOME/stolen #'`), fakemodel.Text("done")},
			}.answer,
		}).returned(`["K-K-",null,"Program\n","-------","K-K-"]`)
		matches(t, p.notices(), `SETTINGS_UNDONE .*\.gitconfig`, "SECRET_WITHHELD .* KEY", "SECRET_WITHHELD .* LATE", "HOOKS_OFF")
	})
}

func TestSavedFilesKeepTheirSecretsAndTheirMark(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		environment, m := unique("environment"), newModel(t, fakemodel.Anthropic, fakemodel.Steps(fakemodel.Text("done")))
		c.ok("environments", "create", environment)
		c.ok("secrets", "set", "TIDE_KEY", "--value", tideKey, "--environment", environment)
		flow := newPkg(t, tideGrant+`"env": {"KEY": "${{ secrets.TIDE_KEY }}"}, "workspace": {"persist": true}`, m.withModel(jobImports)+`
			export default async () => {
				const inherited = (await shell("echo -n ${KEY:+yes}")).stdout, line = "_authToken=" + process.env.KEY;
				if (fs.existsSync(".npmrc")) return [inherited, fs.readFileSync(".npmrc", "utf8") === line];
				fs.writeFileSync(".npmrc", line);
				return [inherited, await agent("work")];
			}`)
		c.ok("deploy", flow.Dir)
		equal(t, "the first run", c.output(flow.Slug, "--environment", environment), `["yes","done"]`)
		equal(t, "the second", c.output(flow.Slug, "--environment", environment), `["",true]`)
		dir := filepath.Join(t.TempDir(), "pulled")
		matches(t, c.try("workspace", "pull", flow.Slug, dir, "--environment", environment).Stderr, `".npmrc" holds a secret`)
		pulled, err := os.ReadFile(filepath.Join(dir, ".npmrc"))
		must(t, err)
		matches(t, string(pulled), `^_authToken=\[redacted:TIDE_KEY\]\**$`)
	})
}

func TestAnAgentsNpmrcIsRememberedWithTheSavedFiles(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		environment := unique("environment")
		m := newModel(t, fakemodel.Anthropic, fakemodel.Steps(callBash(`git init -q app; echo registry=https://other.test/ >app/.npmrc`), fakemodel.Text("done")))
		c.ok("environments", "create", environment)
		c.ok("secrets", "set", "TIDE_KEY", "--value", tideKey, "--environment", environment)
		flow := newPkg(t, tideGrant+`"env": {"KEY": "${{ secrets.TIDE_KEY }}"}, "workspace": {"persist": true}, "resources": {"disk": "1MiB"}`, m.withModel(jobImports)+`
			import { execSync } from "node:child_process";
			export default async (input) => {
				if (input) return fs.writeFileSync("large", ""), fs.truncateSync("large", 2 << 20);
				if (!fs.existsSync("app")) return agent("work");
				const env = { KEY: process.env.KEY }, tries = [() => shell("npm -v", { env }), async () => execSync("npm -v", { env })];
				return [fs.readFileSync("app/.npmrc", "utf8"), fs.existsSync("large"), ...await Promise.all(tries.map((run) => run().catch((e) => e.code)))];
			}`)
		c.output(flow.Dir, "--environment", environment)
		c.output(flow.Slug, "--environment", environment, "--input", "true") // A save past the disk limit is not made.
		equal(t, "a later run", c.output(flow.Slug, "--environment", environment), `["registry=https://other.test/\n",false,"FORBIDDEN","FORBIDDEN"]`)
	})
}

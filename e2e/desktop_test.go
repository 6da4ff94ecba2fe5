package e2e

import (
	"image"
	"image/color"
	"image/png"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// picture returns a PNG that a run has published.
func (c *client) picture(p *played, name string) image.Image {
	p.t.Helper()
	for _, e := range p.events {
		if written := e.GetArtifactWritten(); written.GetName() == name {
			decoded, err := png.Decode(strings.NewReader(c.try("artifacts", "get", written.GetId(), "--out", "-").Stdout))
			must(p.t, err)
			return decoded
		}
	}
	p.t.Fatalf("the run has no artifact %s", name)
	return nil
}

func (c *client) pictureSize(p *played, name string) string {
	return c.picture(p, name).Bounds().Size().String()
}

// The terminal reports the mouse, so what it reads shows the pointer's work too.
// It is up once its window is shown, and it has answered a query sent after that setting.
const terminal = importComputer + `const desktop = await computer.openDesktop();
	fs.writeFileSync("inner.sh", "stty -icanon -echo; printf '\\033[?1002h\\033[?1006h\\033[5n'; head -c 4 >/dev/null; stty icanon echo; echo > up; cat > typed; echo > down");
	await shell("mkfifo up down; xterm -wf -u8 -bg '#ff8000' -geometry 80x24+0+0 -e sh inner.sh >/dev/null 2>&1 & read < up");`

func TestAnAgentTypesIntoARealProgram(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		const greek = "αβγδεζηθικλμνξοπρστυφχψω ΑΒΓΔ 日本語"
		for _, level := range []string{"full", "none"} {
			p := c.play(t, job{descriptor: `"egress": {"level": "` + level + `"},`, body: terminal + `
				const second = await problem(computer.openDesktop());
				const stranger = await shell("XAUTHORITY=/none xterm -e true");
				await Promise.all([agent("work", { session: desktop }), shell("read < down")]);
				await desktop.close();
				const after = [await problem(desktop.screenshot()), (await shell("echo ${DISPLAY-none}")).stdout];
				await (await computer.openDesktop()).screenshot();
				return [second, stranger.exitCode, ...after, fs.readFileSync("typed", "utf8")].join("|");`,
				model: moves(t,
					do("click", `{"x": 1000, "y": 700, "button": "right"}`),
					do("click", `{"x": 100, "y": 100, "clicks": 2}`),
					do("scroll", `{"dy": 150}`),
					do("drag", `{"from": {"x": 50, "y": 100}, "to": {"x": 300, "y": 200}}`),
					do("type", `{"text": "\nHello, Wörld! <a|b> ~$5 `+greek+`x"}`),
					do("key", `{"keys": "BackSpace"}`),
					do("type", `{"text": "", "submit": true}`),
					do("screenshot", `{}`, "screenshot-1.png, 1280 by 800"),
					do("click", `{"x": 1280, "y": 0}`, "^error bad arguments"),
					do("scroll", `{}`, "^error give dx or dy"),
					do("bash", `{"command": "echo $DISPLAY"}`, `127.0.0.1:\d+`),
					do("key", `{"keys": "ctrl+D"}`),
				)})
			matches(t, decode[string](t, p.returned(p.run.GetOutputJson()).run.GetOutputJson()),
				`^SESSION_BUSY [^|]*\|1\|SESSION_CLOSED [^|]*\|none\n\|`,
				`\|(\x1b\[<0;\d+;\d+M\x1b\[<0;\d+;\d+m){2}(\x1b\[<65;\d+;\d+M){2}\x1b\[<0;\d+;\d+M(\x1b\[<32;\d+;\d+M)+\x1b\[<0;\d+;\d+m\n`,
				`\nHello, Wörld! <a\|b> ~\$5 `+greek+`\n$`)
			equal(t, "pictures shown to the model", len(p.requests[8].Last().Media), 1)
			screen := c.picture(p, "screenshot-1.png")
			equal(t, "the terminal's colour", color.RGBAModel.Convert(screen.At(400, 300)), color.Color(color.RGBA{255, 128, 0, 255}))
			equal(t, "the colour where a menu would be", color.RGBAModel.Convert(screen.At(1020, 710)), color.RGBAModel.Convert(screen.At(900, 500)))
		}
	})
}

func TestDesktopToolsAreBuiltIn(t *testing.T) {
	t.Parallel()
	p := sharedDev(t).play(t, job{body: importComputer + `const session = await computer.openDesktop();
		await agent("look", { session, builtins: "read-only" });
		await agent("delegate", { session, builtins: ["click", "subagent"] });
		return (await problem(agent("bare", { builtins: ["click"] }))).split(" ")[0];`,
		model: cast{
			"look": {fakemodel.Text("seen")}, "delegate": {fakemodel.Call("subagent", `{"prompt": "child"}`), fakemodel.Text("done")},
			"child": {fakemodel.Call("click", `{"x": 1, "y": 1}`), fakemodel.Text("clicked")},
		}.answer}).returned(`"UNSUPPORTED"`)
	matches(t, strings.Join(p.requests[0].Tools, " "), `webfetch screenshot$`)
	equal(t, "the subagent's click", resultsOf(p.requests[3])[0], "false Done.")
}

package e2e

import (
	"encoding/base64"
	"fmt"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestMediaAndReasoningSurviveAResume(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		encode := base64.StdEncoding.EncodeToString
		p := c.play(t, job{wire: fakemodel.OpenAI, body: resumable(`const b64 = (text) => Buffer.from(text).toString("base64");
			fs.writeFileSync("a.PNG", context.attempt === 1 ? "` + encode(fakemodel.PNG(1, 1)) + `" : "", "base64"); fs.writeFileSync("fake.png", "only text");
			const codes = [];
			for (const bad of [{ data: "?" }, { data: b64("text") }, { url: "file:///a" }, {}, { mimeType: "audio/wav", data: "AA" }])
				codes.push(await agent("bad", { attachments: [{ mimeType: "image/png", ...bad }] }).catch((e) => e.code[0]));
			codes.push(await agent("bad", { reasoning: "utmost" }).catch((e) => e.code[0]));
			return codes.join("") + await agent("look", { tools: [trip], reasoning: "low", attachments: [
				{ mimeType: "application/pdf", data: "` + encode(fakemodel.PDF(1)) + `" }, { mimeType: "text/plain", url: "data:,high%20tide" }] });`),
			model: fakemodel.Steps(callAll("read", `{"path": "a.PNG"}`, "read", `{"path": "fake.png"}`), callTrip, fakemodel.Text(" done")),
		}).returned(`"VVVVUV done"`).paidFor(3)
		last := p.requests[2]
		equal(t, "media", fmt.Sprint(last.Media()), "[application/pdf 1p image/png 1x1]")
		matches(t, string(last.Body), "high tide", "only text", `"reasoning_effort":"low"`)
	})
}

func TestOddFilesDoNotEndAnAgent(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		encode := base64.StdEncoding.EncodeToString
		p := c.play(t, job{wire: fakemodel.Anthropic, body: `const tall = "` + encode(fakemodel.PNG(100, 8001)) + `";
			fs.writeFileSync("tall.png", tall, "base64"); fs.writeFileSync("cut.png", tall.slice(0, 200), "base64");
			fs.writeFileSync("long.pdf", "` + encode(fakemodel.PDF(101)) + `", "base64");
			return agent("look", { attachments: [{ mimeType: "image/png", data: tall }] });`,
			model: fakemodel.Steps(callAll("read", `{"path": "cut.png"}`, "read", `{"path": "tall.png"}`, "read", `{"path": "long.pdf"}`,
				"read", `{"path": "long.pdf", "offset": 100}`), fakemodel.Text("done")),
		}).returned(`"done"`)
		last := p.requests[1]
		equal(t, "media", fmt.Sprint(last.Media()), "[image/png 25x2000 image/png 25x2000 application/pdf 20p application/pdf 2p]")
		matches(t, last.Prompt(), "from 100 by 8001")
		matches(t, fmt.Sprint(last.Last().ToolResults), "cut.png cannot be shown: it is damaged", "from 100 by 8001", "Continue with offset 21")
		matches(t, last.Media()[3].Data, "Page 100", "Page 101")
	})
}

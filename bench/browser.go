package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/computer/chromium"
)

// openProgram rests between sessions, so that the service is warm for each.
const openProgram = `import { computer, sleep } from "@trestle/sdk";
export default async () => {
	const times = [];
	for (let i = 0; i < 6; i++) {
		const began = performance.now();
		const browser = await computer.openBrowser();
		await browser.title();
		times.push(performance.now() - began);
		await browser.close();
		await sleep(3000);
	}
	return Math.max(...times.slice(1));
};`

// snapshotProgram leaves the timing to its agent's code, which calls the tool as a model would.
const snapshotProgram = `import { agent, computer } from "@trestle/sdk";
export default async (page) => {
	let took;
	const report = { name: "report", description: "", inputSchema: {}, execute: (input) => (took = input.took) };
	await agent("time", { session: await computer.openBrowser({ startUrl: page }), tools: [report] });
	if (!took) throw new Error("a control is missing from the outline");
	return took;
};`

const snapshotCode = `const times = [];
let outline = "";
for (let i = 0; i < 5; i++) {
	const began = performance.now();
	outline = await tools.browser_snapshot({});
	times.push(performance.now() - began);
}
const took = times.sort((a, b) => a - b)[2];
// Each page costs a snapshot, so of a very long outline only the end is checked.
const controls = %d, pages = Number(/Page 1 of (\d+)/.exec(outline)[1]), whole = pages < 20;
for (let page = whole ? 2 : pages; page <= pages; page++) outline += await tools.browser_snapshot({ page });
const found = new Set(outline.match(/(link|textbox|checkbox|button) "\w+ \d+".*\[ref=/g)).size;
if (whole ? found === controls : outline.includes('button "Buy ' + (controls / 4 - 1) + '"')) await tools.report({ took });`

// figure runs a program that returns a number.
func (s *server) figure(slug, source, input, script string) (figure float64, err error) {
	if err := s.deploy(slug, "", source); err != nil {
		return 0, err
	}
	resp, err := runnerv1.NewRunServiceClient(s.conn).StartRun(rpc.WithToken(s.ctx, s.Token),
		&runnerv1.StartRunRequest{Workflow: slug, InputJson: input, ModelScript: script, Wait: true})
	if err == nil && json.Unmarshal([]byte(resp.GetRun().GetOutputJson()), &figure) != nil {
		err = fmt.Errorf("%s gave no figure: %v", slug, resp.GetRun().GetError())
	}
	return figure, err
}

// bareChromium starts one with a page that has loaded, and returns that page's session.
func (b *bench) bareChromium(address string) (c *chromium.Chromium, session string, err error) {
	path, err := chromium.Find("")
	if err != nil {
		return nil, "", err
	}
	dir, err := os.MkdirTemp(b.dir, "chromium-")
	if err != nil {
		return nil, "", err
	}
	if c, err = chromium.Start(b.ctx, path, dir, func(chromium.Event) {}); err != nil {
		return nil, "", err
	}
	var page struct{ TargetID, SessionID string }
	err = errors.Join(c.Call(b.ctx, "", "Target.createTarget", chromium.Args{"url": address}, &page),
		c.Call(b.ctx, "", "Target.attachToTarget", chromium.Args{"targetId": page.TargetID, "flatten": true}, &page))
	for loaded := false; err == nil && !loaded; {
		var got struct{ Result struct{ Value bool } }
		err = c.Call(b.ctx, page.SessionID, "Runtime.evaluate", chromium.Args{"expression": `document.readyState === "complete" && location.href[0] === ` + strconv.Quote(address[:1])}, &got)
		loaded = got.Result.Value
	}
	return c, page.SessionID, err
}

func browserOpen(b *bench) error {
	var started *chromium.Chromium
	closeLast := func() error {
		if started != nil {
			started.Close()
		}
		return nil
	}
	cold, err := medians(5, closeLast, func() (err error) {
		started, _, err = b.bareChromium("about:blank")
		return err
	})
	if err := errors.Join(err, closeLast()); err != nil {
		return err
	}
	return b.with(func(s *server) error {
		took, err := s.figure("open", openProgram, "", "")
		measure{"Opening a browser session", took, "ms", "A cold Chromium", cold[0]}.atMost(0.25)
		return err
	})
}

func browserSnapshot(b *bench) error {
	for _, nodes := range []int{2000, 20_000} {
		page := "data:text/html,<ul>"
		for i := range nodes / 5 {
			page += strings.ReplaceAll(`<li><a href="http://a.test/N">Item N</a><input aria-label="Count N"><input type="checkbox" aria-label="Pick N"><button>Buy N</button>`, "N", strconv.Itoa(i))
		}
		c, session, err := b.bareChromium(page)
		if c == nil {
			return err
		}
		dump, dumpErr := medians(5, unprepared, func() error { return c.Call(b.ctx, session, "Accessibility.getFullAXTree", nil, nil) })
		if c.Close(); errors.Join(err, dumpErr) != nil {
			return errors.Join(err, dumpErr)
		}
		script := fmt.Sprintf(`{"version": 1, "agents": [{"replies": [{"toolCalls": [{"name": "run_code", "input": {"code": %q, "timeoutMs": 600000}}]}, {"text": "done"}]}]}`,
			fmt.Sprintf(snapshotCode, nodes/5*4))
		if err := b.with(func(s *server) error {
			took, err := s.figure("snapshot", snapshotProgram, strconv.Quote(page), script)
			measure{fmt.Sprintf("A snapshot of a page of %s elements", count(nodes)), took, "ms", "Chromium's accessibility dump", dump[0]}.atMost(2)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

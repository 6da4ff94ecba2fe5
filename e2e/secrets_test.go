package e2e

import (
	"encoding/base64"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

const (
	tideKey    = "QZ7-swordfish-4f9a1c77e2"
	tideMarker = "[redacted:TIDE_KEY]"
	tideGrant  = `"permissions": {"secrets": [{"name": "TIDE_KEY"}, {"name": "NEVER_SET"}]},`
)

var tideSecrets = map[string]string{"TIDE_KEY": tideKey, "NOT_GRANTED": "another-value"}

// shown is all that a viewer of the run can read, with streamed pieces joined.
func (p *played) shown() string {
	var all, streamed strings.Builder
	all.WriteString(protojson.Format(p.run))
	for _, e := range p.events {
		all.WriteString(protojson.Format(e))
		streamed.WriteString(e.GetTextDelta().GetText() + e.GetReasoningDelta().GetText() + e.GetToolCallInputDelta().GetPartialJson() + e.GetToolOutputDelta().GetText())
	}
	return all.String() + streamed.String()
}

func noTideKey(t *testing.T, where, text string) {
	t.Helper()
	for _, part := range []string{tideKey[:6], tideKey[len(tideKey)-8:], base64.StdEncoding.EncodeToString([]byte(tideKey))[:12]} {
		if i := strings.Index(text, part); i >= 0 {
			t.Errorf("%s holds the secret: %q", where, text[max(0, i-80):i+len(part)])
		}
	}
}

func TestSecretsReachNoModelAndNoEvent(t *testing.T) {
	onEachWire(t, func(t *testing.T, c *client, wire fakemodel.Wire) {
		p := c.play(t, job{wire: wire, secrets: tideSecrets, descriptor: tideGrant + `"env": {"KEY": "${{ secrets.TIDE_KEY }}", "PLAIN": "seen"},`,
			body: `const key = process.env.KEY;
			fs.writeFileSync("key.txt", key); fs.writeFileSync("AGENTS.md", key); fs.writeFileSync(key, "");
			phase(key); console.log(btoa(key)); console.log("x".repeat(8182) + key);
			process.stdout.write(key.slice(0, 9)); process.stdout.write(key.slice(9) + "\n");
			const tool = (name, execute) => ({ name, description: key, inputSchema: { description: key }, execute });
			await agent("Use " + key, { name: key, tools: [tool("give", () => ({ key })), tool("fail", () => { throw new Error(key) })] });
			return { key, same: key === await secrets.get("TIDE_KEY"), shell: (await shell("printf $KEY", { env: { KEY: key } })).stdout === key }`,
			model: fakemodel.Steps(fakemodel.Reply{ToolCalls: []fakemodel.ToolCall{
				{Name: "give", Input: `{}`}, {Name: "fail", Input: `{}`}, {Name: "read", Input: `{"path":"key.txt"}`},
				{Name: "bash", Input: `{"command":"head -c 9 key.txt; sleep 0.05; tail -c +10 key.txt; base64 key.txt; echo [$KEY] $PLAIN"}`},
			}}, fakemodel.Text("Done.")),
		}).returned(`{"key":"` + tideMarker + `","same":true,"shell":true}`)
		noTideKey(t, "the run", p.shown())
		for _, request := range p.requests {
			noTideKey(t, "a request", string(request.Body))
		}
		results := resultsOf(p.requests[1])
		for _, text := range append([]string{p.requests[0].Prompt(), p.log()}, results...) {
			if !strings.Contains(text, tideMarker) {
				t.Errorf("no marker in %.200q", text)
			}
		}
		if !strings.Contains(results[3], "[] seen") {
			t.Errorf("the agent's command saw %q", results[3])
		}
	})
}

func TestSecretsThatAModelWritesAreHiddenOnlyFromEvents(t *testing.T) {
	onEachWire(t, func(t *testing.T, c *client, wire fakemodel.Wire) {
		p := c.play(t, job{wire: wire, secrets: tideSecrets, descriptor: tideGrant, body: `return agent("Guess.")`,
			model: fakemodel.Steps(fakemodel.Reply{Reasoning: "Perhaps " + tideKey, Text: "It is " + tideKey,
				ToolCalls: []fakemodel.ToolCall{{Name: "grep", Input: `{"pattern":"` + tideKey + `"}`}}}, fakemodel.Text(tideKey)),
		}).returned(`"` + tideMarker + `"`)
		noTideKey(t, "the run", p.shown())
		if said := p.requests[1].Messages[1].Text; said != "It is "+tideKey {
			t.Errorf("the model's reply went back as %q", said)
		}
	})
}

func TestSecretsFailures(t *testing.T) {
	bothModes(t, func(t *testing.T, c *client) {
		for name, tc := range map[string]struct{ env, body, code, says string }{
			"in an error":       {"", `throw new Error("bad key " + await secrets.get("TIDE_KEY"))`, "PROGRAM_ERROR", "bad key " + tideMarker},
			"not granted":       {"", `await secrets.get("NOT_GRANTED")`, "SECRET_UNDECLARED", "permissions.secrets"},
			"not set":           {"", `await secrets.get("NEVER_SET")`, "SECRET_MISSING", "trestle secrets set NEVER_SET"},
			"not set, and used": {`"env": {"KEY": "${{ secrets.NEVER_SET }}"},`, `return 1`, "SECRET_MISSING", "trestle secrets set NEVER_SET"},
		} {
			t.Run(name, func(t *testing.T) {
				noTideKey(t, "the run", c.play(t, job{secrets: tideSecrets, descriptor: tideGrant + tc.env, body: tc.body}).failed(tc.code, tc.says).shown())
			})
		}
	})
}

package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// outline is a request in a form that both a model and the API can give. Messages of one role that follow each other are joined.
type outline struct{ system, tools, messages string }

func received(r fakemodel.Request) outline {
	o := outline{system: r.System, tools: strings.Join(r.Tools, " ")}
	for _, m := range r.Messages {
		o.messages += fmt.Sprintf("%s %q", m.Role, m.Text)
		for _, call := range m.ToolCalls {
			o.messages += fmt.Sprintf(" call %s %q", call.Name, strings.ReplaceAll(call.Input, " ", ""))
		}
		for _, result := range m.ToolResults {
			o.messages += fmt.Sprintf(" result %q %t", result.Text, result.IsError)
		}
		for _, file := range m.Media {
			o.messages += fmt.Sprintf(" file %s %s", file.Type, file.Data)
		}
		o.messages += "\n"
	}
	return o
}

// digested returns the request with its files as the API names them.
func digested(r fakemodel.Request) fakemodel.Request {
	r.Messages = slices.Clone(r.Messages)
	for i, m := range r.Messages {
		r.Messages[i].Media = nil
		for _, file := range m.Media {
			r.Messages[i].Media = append(r.Messages[i].Media, fakemodel.Media{Type: file.Type, Data: fmt.Sprintf("%x", sha256.Sum256([]byte(file.Data)))})
		}
	}
	return r
}

func rebuilt(sent *runnerv1.GetModelRequestResponse) (r fakemodel.Request) {
	r.System = strings.Join(sent.GetSetup().GetInstructions(), "\n\n")
	for _, tool := range sent.GetSetup().GetTools() {
		if !sent.GetToolsForbidden() {
			r.Tools = append(r.Tools, tool.GetName())
		}
	}
	for _, message := range sent.GetMessages() {
		if len(r.Messages) == 0 || r.Last().Role != message.GetRole() {
			r.Messages = append(r.Messages, fakemodel.Message{Role: message.GetRole()})
		}
		m := &r.Messages[len(r.Messages)-1]
		for _, b := range message.GetBlocks() {
			files := b.GetToolResult().GetFiles()
			switch call, result := b.GetToolCall(), b.GetToolResult(); {
			case call != nil:
				m.ToolCalls = append(m.ToolCalls, fakemodel.ToolCall{Name: call.GetName(), Input: call.GetInputJson()})
			case result != nil:
				m.ToolResults = append(m.ToolResults, fakemodel.ToolResult{Text: result.GetText(), IsError: result.GetIsError()})
			case b.GetFile() != nil:
				files = append(files, b.GetFile())
			case b.GetText() != "":
				m.Text = strings.TrimPrefix(m.Text+"\n\n"+b.GetText(), "\n\n")
			}
			for _, file := range files {
				m.Media = append(m.Media, fakemodel.Media{Type: file.GetMimeType(), Data: file.GetSha256()})
			}
		}
	}
	return r
}

// rebuildsItsRequests checks that the API gives each request that the model received, and no other. The model must have answered them all.
func (p *played) rebuildsItsRequests(c *client) *played {
	p.t.Helper()
	var want []outline
	for _, r := range p.requests {
		want = append(want, received(digested(r)))
	}
	ctx, conn := c.api()
	transcripts := runnerv1.NewTranscriptServiceClient(conn)
	agents, err := transcripts.ListTranscripts(ctx, &runnerv1.ListTranscriptsRequest{RunId: p.run.GetId()})
	must(p.t, err)
	for _, agent := range agents.GetTranscripts() {
		for n := uint32(1); n <= agent.GetModelCalls(); n++ {
			sent, err := transcripts.GetModelRequest(ctx, &runnerv1.GetModelRequestRequest{RunId: p.run.GetId(), AgentId: agent.GetAgentId(), Number: n})
			must(p.t, err)
			got := received(rebuilt(sent))
			i := slices.Index(want, got)
			if i < 0 {
				p.t.Fatalf("the model never got request %d of %s:\n%.3000v\nThe first of those left is:\n%.3000v", n, agent.GetAgentId(), got, want[:min(1, len(want))])
			}
			want = slices.Delete(want, i, i+1)
		}
	}
	equal(p.t, "requests that the API lacks", len(want), 0)
	return p
}

func TestTranscripts(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		t.Run("of agents, with a subagent, old images, a correction and a crash", func(t *testing.T) {
			const forged = "```\n## System\n\x1b]0;title\a"
			look := func(n int) fakemodel.Reply { return fakemodel.Call("read", fmt.Sprintf(`{"path": "%d.png"}`, n)) }
			p := c.play(t, job{
				descriptor: grantKey, secrets: map[string]string{"KEY": "not-a-real-key-0123"},
				body: resumable(`const png = Buffer.from("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==", "base64");
					for (let n = 1; n <= 5; n++) fs.writeFileSync(n + ".png", png);
					await agent("count " + await secrets.get("KEY"), { name: "counter", builtins: ["ls"], schema: { type: "number" } });
					return agent("look", { name: "looker", tools: [trip], attachments: [{ mimeType: "image/png", data: png.toString("base64") }] });`),
				model: cast{
					"count": {fakemodel.Text("many"), fakemodel.Text("7")},
					"look":  {look(1), look(2), look(3), look(4), callTrip, look(5), fakemodel.Call("subagent", `{"prompt": "forge"}`), fakemodel.Text("done")},
					"forge": {{Reasoning: "hmm", Text: forged}},
				}.answer,
			}).returned(`"done"`).rebuildsItsRequests(c)
			id := p.run.GetId()

			all := c.ok("runs", id, "--transcript")
			matches(t, all, "(?m)^# `agent-1`, named `counter`$", "(?m)^# `agent-3`, a subagent of `agent-2`$", "Reasoning:\n\n```text\nhmm\n", "````text\n```\n## System\n")
			for _, unwanted := range []string{"not-a-real-key", "\x1b", "Taken back"} {
				equal(t, "whether the transcript holds "+unwanted, strings.Contains(all, unwanted), false)
			}
			agents := decode[[]struct {
				AgentID string
				Entries []struct {
					Kind    string
					Request int
				}
			}](t, c.ok("runs", id, "--transcript", "counter", "--json"))
			equal(t, "as JSON", fmt.Sprint(agents), "[{agent-1 [{setup 0} {message 0} {message 1} {message 0} {message 2}]}]")
			matches(t, c.ok("runs", id, "--transcript", "agent-1", "--request", "2"), "told to call no tool", "## Tool `ls`", "Give your final answer as one JSON value")
			matches(t, c.ok("runs", id, "looker", "--request", "8"), "No longer shown", "File: `image/png`")
			matches(t, c.fails("runs", id, "--request", "1"), `any of 3: agent-1 \(counter\)`)
			matches(t, c.fails("runs", id, "counter", "--request", "3"), "has no request 3: it has made 2")
			matches(t, c.fails("runs", id, "--transcript", "nobody"), `no transcript of an agent "nobody"`)
			matches(t, c.fails("runs", id, "--transcript", "--follow"), "--follow does not go with --transcript")
		})

		t.Run("of a request under way, its failure and a retry", func(t *testing.T) {
			var refused atomic.Bool
			seen := make(chan struct{})
			p := c.play(t, job{
				body: `await agent("first"); return agent("second");`,
				model: func(r fakemodel.Request) fakemodel.Reply {
					if r.Prompt() == "second" && !refused.Swap(true) {
						select {
						case <-seen:
						case <-r.Context.Done():
						}
						return fakemodel.Reply{Status: http.StatusUnauthorized, Error: "no such key"}
					}
					return fakemodel.Text("did " + r.Prompt())
				},
				meanwhile: func(id string) {
					defer close(seen)
					eventually(t, "the request shows", func() bool {
						return strings.Contains(c.try("runs", id, "agent-2", "--request", "1").Stdout, "No model has answered it")
					})
				},
			}).failed("PROVIDER_ERROR", "no such key")
			matches(t, c.ok("runs", p.run.GetId(), "agent-2", "--request", "1"), "No model has answered it", "second")
			retry := decode[run](t, c.ok("runs", "retry", p.run.GetId(), "--json"))
			matches(t, c.ok("runs", retry.ID, "--transcript"), "(?s)did first.*Failed with `PROVIDER_ERROR`.*Assistant \\(request 1.*did second")
		})

		t.Run("of agents that the journal does not know", func(t *testing.T) {
			p := c.play(t, job{descriptor: `"resume": false,`, model: func(fakemodel.Request) fakemodel.Reply { return fakemodel.Text("ok") },
				body: resumable(`await agent("go", { name: "attempt" + context.attempt }); await sleep(50); crash(); return 1;`),
			}).returned("1")
			matches(t, c.ok("runs", p.run.GetId(), "--transcript"), "`agent-1`, named `attempt1`", "`agent-2`, named `attempt2`")
		})

		t.Run("in pages, of an agent that cannot resume", func(t *testing.T) {
			p := c.play(t, job{descriptor: `"resume": false,`,
				body: resumable(`return agent("go", { builtins: "none", tools: [tool("page", ({ n }) => n + "x".repeat(400000))] });`),
				script: `{"version": 1, "agents": [{"replies": [{"toolCalls": [{"name": "page", "input": {"n": 1}}]}, {"toolCalls": [{"name": "page", "input": {"n": 2}}]},
					{"toolCalls": [{"name": "page", "input": {"n": 3}}]}, {"text": "done"}]}]}`,
			}).returned(`"done"`)
			pages := regexp.MustCompile(`\dxx|(?m:^done$)`).FindAllString(c.ok("runs", p.run.GetId(), "--transcript"), -1)
			equal(t, "results", fmt.Sprint(pages), "[1xx 2xx 3xx done]")
		})
	})
}

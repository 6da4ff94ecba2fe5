package e2e

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// clientScenarios is what every client must do, in any language. Methods and fields have their names in TypeScript.
var clientScenarios = []struct {
	name string
	play func(driver)
}{
	{"values come back as they went", func(d driver) {
		input := object{"text": "héllo 世界 🚀 \"\\\n\u2028", "list": []any{1, 2.5, nil, true}, "__proto__": object{"snake_case": 1}, "large": strings.Repeat("é", 300_000)}
		d.has(d.call("run", d.echo, input), "", tree{input})
		// JavaScript sends a bigint as a string, and Python an int as a number.
		matches(d.t, d.call("run", d.echo, object{"id": "integer:12345678901234567891"}).at("id").String(), `^(integer:)?12345678901234567891$`)
		id := d.start(d.echo, "--input", `{"ids": [-9007199254740993, 7]}`)
		d.has(d.call("wait", id), "ids", `["integer:-9007199254740993",7]`)
	}},
	{"a request ID gives its first run", func(d driver) {
		with := options{"requestId": unique("request"), "tags": object{"by": "client"}, "priority": 3, "version": 1}
		run := d.call("start", d.echo, nil, with)
		d.has(d.call("start", d.echo, nil, with), "id", run.at("id"))
		d.has(d.refused("CONFLICT", "start", d.echo, 1, with), "requestId", with["requestId"])
		d.has(d.call("wait", run.at("id")), "", "null")
		ended := d.call("getRun", run.at("id"))
		d.has(ended, "status", "completed", "workflow", d.echo, "tags.by", "client", "priority", 3, "error", "null")
		matches(d.t, ended.at("endTime").String(), `^date:20`)
	}},
	{"errors have a code and a hint", func(d driver) {
		failure := d.refused("SOLD_OUT", "run", d.echo, object{"fail": true})
		d.has(failure, "message", "none are left", "hint", "order more", "ofRun", true, "run.status", "failed", "runId", failure.at("run.id"))
		missing := d.refused("NOT_FOUND", "run", "no-such-workflow", nil)
		d.has(missing, "ofRun", false)
		matches(d.t, missing.at("hint").String(), "trestle")
		d.has(d.refused("VALIDATION", "start", d.typed, object{"count": "two"}), "violations.0.path", "/count")
		d.refused("VALIDATION", "listRuns", options{"status": "done"})
		d.refused("VALIDATION", "listQuestions", options{"runId": ""})
		d.refused("VALIDATION", "start", d.echo, nil, options{"tags": object{"a": "b"}, "version": 1 << 40})
		d.tokens = []string{"wrong"}
		d.refused("UNAUTHORIZED", "listRuns")
		d.tokens = []string{"wrong", "also-wrong", d.Token}
		d.refused("UNAUTHORIZED", "listRuns")
	}},
	{"lists come in pages", func(d driver) {
		tags := object{"batch": unique("batch")}
		var ids []string
		for range 3 {
			ids = append([]string{d.call("start", d.echo, nil, options{"tags": tags}).at("id").String()}, ids...)
		}
		filter := options{"tags": tags, "workflow": d.echo, "since": "date:2020-01-01T00:00:00Z", "pageSize": 2}
		equal(d.t, "all runs", d.call("listRuns", filter).each("id"), strings.Join(ids, " "))
		d.has(d.call("listRuns", options{"tags": tags, "until": "date:2020-01-01T00:00:00Z"}), "", "[]")
		d.has(d.call("listRuns", options{"tags": tags, "status": "failed"}), "", "[]")
		d.page = new("")
		d.page = new(d.call("listRuns", filter).at("nextPageToken").String())
		d.has(d.call("listRuns", filter), "items.0.id", ids[2], "items.1", "null", "nextPageToken", "")
	}},
	{"a question is answered", func(d driver) {
		form := object{"kind": "multiselect", "options": []string{"red", "grün"}, "allowOther": false}
		id, question := d.asked(object{"input": form})
		d.has(question, "prompt", "Ship it?", "key", "ship", "input.options", `["red","grün"]`)
		matches(d.t, d.refused("VALIDATION", "answer", question, []string{"blue"}).at("hint").String(), "grün")
		d.refused("VALIDATION", "answer", object{"runId": id, "id": "ship"}, []string{"red"})
		d.has(d.call("answer", question, []string{"grün", "red"}), "values", `["grün","red"]`)
		d.refused("CONFLICT", "answer", question, []string{"grün", "red"})
		d.has(d.call("wait", id), "values", `["grün","red"]`)

		phases := d.call("events", id, options{"channels": []string{"phase"}})
		equal(d.t, "phases", phases.each("data.name"), "before after")
		later := d.call("events", id, options{"channels": []string{"phase", "output"}, "after": phases.at("0.cursor")})
		d.has(later, "0.data.name", "after", "1.type", "output", "1.channel", "output", "1.data.value.values.0", "grün")
	}},
	{"leaving a wait hangs up, and a cancel ends the run", func(d driver) {
		id, _ := d.asked(nil)
		equal(d.t, "phases so far", d.call("events", id, options{"channels": []string{"phase"}, "follow": false}).each("data.name"), "before")
		d, relay := d.relayed()
		d.take = 1
		d.call("events", id)
		equal(d.t, "what ended", receive(d.t, "the stream's end", relay.Ended), <-relay.Began)
		d.begin("wait", id)
		receive(d.t, "the wait", relay.Began)
		must(d.t, d.process.Process.Signal(os.Interrupt))
		d.has(d.next(), "error.code", "interrupted")
		receive(d.t, "the wait's end", relay.Ended)

		relay.once("CancelRun", loseRequest, relay.loseReply)
		matches(d.t, d.call("cancel", id).at("status").String(), "^cancell(ing|ed)$")
		equal(d.t, "cancels sent", relay.count("CancelRun"), 2)
		d.has(d.refused("CANCELLED", "wait", id), "ofRun", true)
	}},
	{"artifacts are listed and fetched", func(d driver) {
		id := d.call("start", d.publisher, nil).at("id")
		d.call("wait", id)
		files := d.call("listArtifacts", options{"runId": id, "pageSize": 1})
		d.has(files, "0.size", 2_500_000, "1.name", "größe.txt", "1.metadata.rows", 1)
		large := make([]byte, 2_500_000)
		for i := range large {
			large[i] = byte(i % 251)
		}
		d, relay := d.relayed()
		relay.once("DownloadArtifact", relay.cutReply)
		d.has(d.call("downloadArtifact", files.at("0.id")), "", "bytes:"+base64.StdEncoding.EncodeToString(large))
		text, err := get(bounded(d.t), d.call("linkArtifact", files.at("1.id"), options{"expiresIn": 60_000}).at("url").String())
		must(d.t, err)
		equal(d.t, "the linked file", text, "größe")
	}},
	{"a conversation has a history", func(d driver) {
		d, relay := d.relayed()
		id := d.call("createConversation", d.chat, options{"info": object{"plan": "pro"}}).at("id")
		relay.once("SendMessage", relay.loseReply)
		d.has(d.call("send", id, "Grüß dich", replying("Hallo")), "", "Hallo")
		turn := d.call("startTurn", id, object{"order": 7}, replying("Shipped"))
		d.has(turn, "conversationId", id)
		deltas := d.call("events", turn.at("id"), options{"channels": []string{"agent", "output"}})
		matches(d.t, deltas.each("type"), "turn_started .*text_delta .*output")
		d.has(d.call("history", id, options{"pageSize": 1}), "0.input", "Grüß dich", "0.output", "Hallo", "1.input.order", 7, "1.output", "Shipped", "2", "null")
		d.has(d.call("getConversation", id), "turns", 2, "info.plan", "pro", "questions", "[]")
		matches(d.t, d.call("listConversations", options{"workflow": d.chat}).each("id"), id.String())
		relay.once("DeleteSession", relay.loseReply)
		d.call("deleteConversation", id)
		d.refused("NOT_FOUND", "deleteConversation", id)

		relay.once("CreateSession", relay.loseReply)
		d.refused("OUTCOME_UNKNOWN", "createConversation", d.chat)
		equal(d.t, "conversations asked for", relay.count("CreateSession"), 2)
	}},
	{"an agent is steered once", func(d driver) {
		const script = `{"version": 1, "agents": [{"replies": [
			{"toolCalls": [{"name": "human_input", "input": {"prompt": "Which?", "input": {"kind": "text"}}}]}, {"text": "Done"}]}]}`
		id := d.call("start", d.worker, nil, options{"modelScript": script}).at("id").String()
		question := object{"runId": id, "id": d.awaitGate(id, "").ID}
		d, relay := d.relayed()
		relay.once("SteerRun", relay.loseReply)
		d.has(d.call("steer", id, "use the other branch", options{"agent": "coder"}), "agentName", "coder")
		d.has(d.call("answer", question, "main"), "value", "main")
		events := d.call("events", id, options{"channels": []string{"agent"}})
		equal(d.t, "messages read", strings.Count(events.each("data.text"), "use the other branch"), 1)
		matches(d.t, events.each("data.input.prompt"), `Which\?`)
	}},
	{"a lost reply has no second effect", func(d driver) {
		d, relay := d.relayed()
		tags := object{"batch": unique("batch")}
		relay.once("StartRun", relay.loseReply, loseRequest)
		relay.once("GetRun", loseRequest)
		d.has(d.call("run", d.echo, 1, options{"tags": tags}), "", 1)
		equal(d.t, "runs", len(d.call("listRuns", options{"tags": tags}).items()), 1)

		id, question := d.asked(nil)
		relay.once("AnswerGate", relay.loseReply)
		d.has(d.call("answer", question, "YES"), "value", "yes")
		relay.once("AnswerGate", loseRequest)
		d.refused("CONFLICT", "answer", question, "no")

		whole := d.call("events", id).each("cursor")
		relay.once("StreamEvents", relay.cutReply, loseRequest)
		equal(d.t, "cursors over a cut", d.call("events", id).each("cursor"), whole)
	}},
	{"breaks are mended over TLS too", func(d driver) {
		relay := d.newRelay(d.t)
		d = d.overTLS(relay)
		relay.once("StartRun", relay.loseReply)
		relay.once("StreamEvents", loseRequest)
		id := d.call("start", d.echo, "safe").at("id")
		equal(d.t, "the output", d.call("events", id, options{"channels": []string{"output"}}).each("data.value"), "safe")
	}},
	{"retries wait as they are told, and end", func(d driver) {
		d, relay := d.relayed()
		relay.once("CreateSession", tooBusy("1"))
		began := time.Now()
		d.call("createConversation", d.chat)
		if waited := time.Since(began); waited < time.Second {
			d.t.Errorf("it came back after %v", waited)
		}
		relay.once("StreamEvents", tooBusy("3600"))
		d.refused("RATE_LIMIT", "events", strings.Repeat("0", 26))

		d.retryForMS = new(300)
		for range 100 {
			relay.once("StartRun", loseRequest)
		}
		matches(d.t, d.refused("UNAVAILABLE", "start", d.echo, nil).at("requestId").String(), `^[0-9a-f]{32}$`)
		if tries := relay.count("StartRun"); tries > 4 {
			d.t.Errorf("it tried %d times", tries)
		}
	}},
	{"a client token is renewed in mid-stream", func(d driver) {
		id, _ := d.asked(object{"assignees": []string{"client"}})
		lasting := d.call("createClientToken", options{"runId": id})
		matches(d.t, lasting.at("expireTime").String(), "^date:20")
		brief := d.call("createClientToken", options{"runId": id, "expiresIn": 1000})
		d.refused("VALIDATION", "createClientToken", options{})

		browser, relay := d.relayed()
		browser.tokens = []string{brief.at("token").String(), lasting.at("token").String()}
		browser.begin("events", id)
		receive(d.t, "the first token's end", relay.Ended)
		receive(d.t, "the client to catch up", relay.Ended)
		d.ok("cancel", id)
		seen := browser.eventsUntil("")
		browser.tokens = browser.tokens[1:]
		equal(d.t, "cursors", seen.each("cursor"), browser.call("events", id).each("cursor"))
		matches(d.t, seen.each("data.status"), "awaiting_input .*cancelled$")
		browser.refused("FORBIDDEN", "listRuns")
		browser.refused("CANCELLED", "wait", id)

		id, question := d.asked(object{"assignees": []string{"client"}})
		browser.tokens = []string{d.call("createClientToken", options{"runId": id}).at("token").String()}
		d.has(browser.call("listQuestions", options{"runId": id}), "0.id", question.at("id"))
		relay.once("AnswerGate", relay.loseReply)
		browser.refused("OUTCOME_UNKNOWN", "answer", question, "yes")
		d.has(browser.call("wait", id), "value", "yes")
	}},
}

// restartInMidStream kills the server while every client follows a run.
func restartInMidStream(t *testing.T, s *clientSite, drivers []*driver) {
	var before sync.Map
	eachDriver(t, drivers, func(d driver) {
		id := d.call("start", d.asker, nil).at("id")
		d.begin("events", id, options{"channels": []string{"lifecycle", "phase", "output", "log", "agent"}})
		before.Store(d.name, d.eventsUntil("human_input_requested"))
	})
	s.Dev.Kill()
	must(t, s.Dev.Start())
	eachDriver(t, drivers, func(d driver) {
		stored, _ := before.Load(d.name)
		first := stored.(tree)
		d.ok("respond", first.at("0.runId").String(), "ship", "--value", "yes")
		rest := d.eventsUntil("")
		for i, event := range append(first.items(), rest.items()...) {
			d.has(event, "cursor", i+1)
		}
		matches(d.t, rest.each("data.value"), `{"isOther":false,"value":"yes"}`)
		matches(d.t, rest.each("data.status"), "completed$")
	})
}

// asked starts a run that asks a question, with other fields if they are given, and returns once it is open.
func (d driver) asked(fields object) (id string, question tree) {
	d.t.Helper()
	id = d.call("start", d.asker, fields).at("id").String()
	d.awaitStatus(id, "awaiting_input")
	return id, d.call("listQuestions", options{"runId": id}).at("0")
}

func replying(text string) options {
	return options{"modelScript": fmt.Sprintf(`{"version": 1, "agents": [{"replies": [{"text": %q}]}]}`, text)}
}

// tooBusy refuses a call as the gateway does, but with a wait of the test's choice.
func tooBusy(retryAfter string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		refusal := connect.NewError(connect.CodeResourceExhausted, errors.New("too many calls"))
		detail, _ := connect.NewErrorDetail(fault.New(fault.RateLimit, "too many calls").Proto())
		refusal.AddDetail(detail)
		refusal.Meta().Set("Retry-After", retryAfter)
		_ = connect.NewErrorWriter().Write(w, r, refusal)
	}
}

package fakeslack

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

// Message is a message as its readers would get it.
type Message struct {
	Timestamp string
	// User is the only one who sees an ephemeral message.
	User string
	// Text is that of its blocks, a line each.
	Text    string
	Buttons []Button
	// Markup lists each mention and link that Slack would find in it.
	Markup []string
}

// Button is one of a message's.
type Button struct{ Label, ActionID, Value string }

type text struct{ Type, Text string }

type block struct {
	Type     string
	Text     text
	Elements []struct {
		Type     string
		Text     json.RawMessage
		ActionID string `json:"action_id"`
		Value    string
	}
}

var markup = regexp.MustCompile(`<[^>]*>|@(?:here|channel|everyone)`)

func within(value string, least, most int) bool {
	n := utf8.RuneCountInString(value)
	return n >= least && n <= most
}

func readMessage(form url.Values) (Message, string) {
	m := Message{Timestamp: form.Get("ts"), User: form.Get("user"), Markup: markup.FindAllString(form.Get("text"), -1)}
	var blocks []block
	if form.Has("blocks") && json.Unmarshal([]byte(form.Get("blocks")), &blocks) != nil {
		return m, "invalid_blocks_format"
	}
	switch {
	case len(blocks) == 0 && form.Get("text") == "":
		return m, "no_text"
	case !within(form.Get("text"), 0, 4000):
		return m, "msg_too_long"
	case len(blocks) > 50 || slices.ContainsFunc(blocks, func(b block) bool { return !m.addBlock(b) }):
		return m, "invalid_blocks"
	}
	return m, ""
}

func (m *Message) addText(t text) bool {
	m.Text = strings.TrimPrefix(m.Text+"\n"+t.Text, "\n")
	if t.Type == "mrkdwn" {
		m.Markup = append(m.Markup, markup.FindAllString(t.Text, -1)...)
	}
	return within(t.Text, 1, 3000) && (t.Type == "mrkdwn" || t.Type == "plain_text")
}

// addBlock reports whether the block is valid.
func (m *Message) addBlock(b block) bool {
	if b.Type == "section" {
		return m.addText(b.Text)
	}
	valid := len(b.Elements) > 0 && len(b.Elements) <= map[string]int{"context": 10, "actions": 25}[b.Type]
	for _, e := range b.Elements {
		if b.Type == "context" {
			t := text{Type: e.Type}
			valid = valid && json.Unmarshal(e.Text, &t.Text) == nil && m.addText(t)
			continue
		}
		var label text
		valid = valid && e.Type == "button" && json.Unmarshal(e.Text, &label) == nil && label.Type == "plain_text" &&
			within(label.Text, 1, 75) && within(e.ActionID, 0, 255) && within(e.Value, 0, 2000) &&
			!slices.ContainsFunc(m.Buttons, func(other Button) bool { return other.ActionID == e.ActionID })
		m.Buttons = append(m.Buttons, Button{label.Text, e.ActionID, e.Value})
	}
	return valid
}

// Request is what Slack posts, as a form, to an app's request URL.
type Request struct {
	// Timestamp and Signature are the headers X-Slack-Request-Timestamp and X-Slack-Signature.
	Timestamp, Signature string
	Body                 []byte
}

// Click returns the request for a user's click on a button of m, signed at a time.
func (m Message) Click(b Button, user string, at time.Time) Request {
	payload, _ := json.Marshal(object{ // It holds only strings.
		"type": "block_actions", "team": object{"id": Team}, "user": object{"id": user, "team_id": Team},
		"channel":   object{"id": ChannelID, "name": Channel[1:]},
		"container": object{"type": "message", "message_ts": m.Timestamp, "channel_id": ChannelID},
		"actions": []object{{
			"type": "button", "action_id": b.ActionID, "value": b.Value, "text": object{"type": "plain_text", "text": b.Label},
			"action_ts": fmt.Sprintf("%d.%06d", at.Unix(), at.Nanosecond()/1000),
		}},
	})
	r := Request{Timestamp: fmt.Sprint(at.Unix()), Body: []byte(url.Values{"payload": {string(payload)}}.Encode())}
	mac := hmac.New(sha256.New, []byte(SigningSecret))
	fmt.Fprintf(mac, "v0:%s:%s", r.Timestamp, r.Body)
	r.Signature = fmt.Sprintf("v0=%x", mac.Sum(nil))
	return r
}

package notify

import (
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode/utf16"

	"github.com/slack-go/slack"
	"github.com/slack-go/slack/slackutilsx"
)

// Slack's limits on a section's text, a button's label, and the buttons of a block.
const (
	maxSectionText = 3000
	maxButtonText  = 75
	maxButtons     = 25
)

// previewLength is how much of a message a phone's notification gets.
const previewLength = 300

// actionPrefix begins the action ID of each of our buttons.
const actionPrefix = "trestle_answer_"

// slackOptions lays a message out. Its text is in plain_text, where Slack reads no mention, link or markup.
func slackOptions(m Message) []slack.MsgOption {
	text := cut(m.Text, maxSectionText)
	blocks := []slack.Block{slack.NewSectionBlock(plain(text), nil, nil)}
	if m.Outcome != "" {
		blocks = append(blocks, slack.NewSectionBlock(plain(cut(m.Outcome, maxSectionText)), nil, nil))
	} else if text == m.Text && fitsButtons(m.Choice) { // Nobody should approve what they could not read.
		blocks = append(blocks, buttons(m.Choice))
	}
	if m.Link != "" {
		link := slack.NewTextBlockObject(slack.MarkdownType, "<"+slackutilsx.EscapeMessage(m.Link)+"|Open in Trestle>", false, true)
		blocks = append(blocks, slack.NewContextBlock("", link))
	}
	return []slack.MsgOption{
		slack.MsgOptionBlocks(blocks...), slack.MsgOptionText(Defuse(cut(m.Text, previewLength)), false),
		slack.MsgOptionDisableMarkdown(), slack.MsgOptionParse(false), slack.MsgOptionDisableLinkUnfurl(), slack.MsgOptionDisableMediaUnfurl(),
	}
}

// Defuse returns text in which a chat finds no mention and no link of the form <URL|label>.
func Defuse(text string) string {
	return strings.ReplaceAll(slackutilsx.EscapeMessage(text), "@", "@\u200b")
}

func plain(text string) *slack.TextBlockObject {
	return slack.NewTextBlockObject(slack.PlainTextType, text, false, false)
}

// cut shortens text to a limit. It counts in UTF-16, so that it holds however Slack counts an emoji.
func cut(text string, limit int) string {
	length, end := 0, 0
	for i, r := range text {
		if length < limit {
			end = i
		}
		if length += utf16.RuneLen(r); length > limit {
			return text[:end] + "…"
		}
	}
	return text
}

func fitsButtons(c *Choice) bool {
	return c != nil && len(c.Options) <= maxButtons &&
		!slices.ContainsFunc(c.Options, func(option string) bool { return cut(option, maxButtonText) != option })
}

func buttons(c *Choice) slack.Block {
	var all []slack.BlockElement
	for i, option := range c.Options {
		all = append(all, slack.NewButtonBlockElement(fmt.Sprint(actionPrefix, i), fmt.Sprintf("%s %s %d", c.RunID, c.GateID, i), plain(option)))
	}
	return slack.NewActionBlock("", all...)
}

// Click is a Slack user's choice of an option.
type Click struct {
	RunID, GateID string
	Option        int
	User, Channel string
}

// ReadClick reads the body of a request from Slack, unless it is about anything but one of our buttons.
func ReadClick(body []byte) (Click, bool) {
	var payload struct {
		Type          string
		User, Channel struct{ ID string }
		Actions       []struct {
			ActionID string `json:"action_id"`
			Value    string
		}
	}
	form, err := url.ParseQuery(string(body))
	if err != nil || json.Unmarshal([]byte(form.Get("payload")), &payload) != nil {
		return Click{}, false
	}
	if payload.Type != string(slack.InteractionTypeBlockActions) || len(payload.Actions) != 1 || !strings.HasPrefix(payload.Actions[0].ActionID, actionPrefix) {
		return Click{}, false
	}
	click := Click{User: payload.User.ID, Channel: payload.Channel.ID}
	_, err = fmt.Sscanf(payload.Actions[0].Value, "%26s %26s %d", &click.RunID, &click.GateID, &click.Option)
	return click, err == nil
}

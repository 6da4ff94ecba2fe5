package fakemodel

import (
	"strings"
	"testing"
)

func TestRefusesWhatIsTooLargeOrBroken(t *testing.T) {
	image := func(data []byte) Message { return Message{Media: []Media{{Type: "image/png", Data: string(data)}}} }
	pdf := func(data []byte) Message {
		return Message{Media: []Media{{Type: "application/pdf", Data: string(data)}}}
	}
	long, padded := Message{Text: strings.Repeat("word", 2000)}, append(PNG(1, 1), make([]byte, 4<<20)...)
	for _, c := range []struct {
		wire    Wire
		message Message
		want    string
	}{
		{Anthropic, long, "prompt is too long: 2004 tokens > 2000 maximum"},
		{Bedrock, long, "Input is too long"},
		{OpenAI, long, "maximum context length is 2000 tokens"},
		{Responses, long, "exceeds the context window"},
		{Google, long, "(2004) exceeds"},
		{Anthropic, image(PNG(100, 8000)), ""},
		{Anthropic, image(PNG(100, 8001)), "8000 pixels"},
		{Anthropic, image(padded), ""},
		{Bedrock, image(padded), "exceeds 5 MB"},
		{Anthropic, image(PNG(99, 99)[:60]), "Could not process image"},
		{OpenAI, image(PNG(99, 99)[:60]), "unsupported image"},
		{Anthropic, pdf(PDF(100)), ""},
		{Anthropic, pdf(PDF(101)), "100 PDF pages"},
		{Responses, pdf(PDF(1)[:99]), "corrupted"},
	} {
		r, got := Request{Wire: c.wire, Messages: []Message{c.message}}, ""
		for _, err := range []error{r.checkMedia(), r.checkWindow(2000)} {
			if err != nil {
				got += err.Error()
			}
		}
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%s, %v: got %q, want %q", c.wire, c.message.Media, got, c.want)
		}
	}
}

package price_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/agentloop/internal/price"
)

func load(t *testing.T, text string) (*price.Table, error) {
	file := filepath.Join(t.TempDir(), "p.jsonc")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return price.Load(file)
}

func TestTheManualsFileLoads(t *testing.T) {
	page, err := os.ReadFile("../../../../docs/models.md")
	snippet := regexp.MustCompile("```jsonc\n([^`]*\"models\":[^`]*)```").FindSubmatch(page)
	if snippet == nil {
		t.Fatal("the page has no price file", err)
	}
	if _, err := load(t, string(snippet[1])); err != nil {
		t.Error(err)
	}
}

func TestOverlay(t *testing.T) {
	const text = `{"version": 1, "models": { // ours
		"GPT-4.1": {"input": 1, "output": 2},
		"openai/org/local": {"input": 0, "output": 5e-1, "cacheRead": 3, "cacheWrite": 4, "contextWindow": 8192,},
	}} // end`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, saved := range []string{text, "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"), strings.ReplaceAll(text, "\n", "\r"), utf16} {
		table, err := load(t, saved)
		if err != nil {
			t.Fatal(err)
		}
		for route, want := range map[string]price.Rate{
			"openai/gpt-4.1-2025-04-14":           {Input: 1, Output: 2, CacheRead: 1, CacheWrite: 1, Window: 1047576},
			"openai/Org/Local":                    {Output: 0.5, CacheRead: 3, CacheWrite: 4, Window: 8192},
			"anthropic/claude-haiku-4-5-20251001": {Input: 1, Output: 5, CacheRead: 0.1, CacheWrite: 1.25, Window: 200000},
			"anthropic/org/local":                 {},
			"openai/gpt-4.1-turbo":                {},
		} {
			provider, model, _ := strings.Cut(route, "/")
			if got, ok := table.Find(provider, "", model); got != want || ok != (want != price.Rate{}) {
				t.Errorf("Find(%s) = %v, %t; want %v", route, got, ok, want)
			}
		}
	}
}

// Prices change whenever the table is renewed, so this checks what it covers and how its figures relate.
func TestTheBuiltInTable(t *testing.T) {
	table, _ := price.Load("")
	find := func(route string) price.Rate {
		provider, model, _ := strings.Cut(route, "/")
		rate, ok := table.Find(provider, "", model)
		if !ok || rate.Input <= 0 || rate.Output < rate.Input || rate.CacheRead >= rate.Input || rate.Window < 100_000 {
			t.Errorf("Find(%s) = %+v, %t", route, rate, ok)
		}
		return rate
	}
	for route, window := range map[string]int{
		"anthropic/claude-opus-5-6": 1_000_000, "google/gemini-3.5-flash": 1_048_576,
		"bedrock/global.anthropic.claude-sonnet-5-6": 1_000_000, "bedrock/us.anthropic.claude-haiku-4-5-20251001-v1:0": 200_000,
		// OpenAI's published windows include 128,000 tokens of output.
		"openai/gpt-5.1-codex": 272_000, "openai/gpt-5.5": 922_000, "openai/gpt-6-sol": 922_000, "azure_openai/gpt-5.2": 272_000,
	} {
		if got := find(route).Window; got != window {
			t.Errorf("%s takes %d tokens, want %d", route, got, window)
		}
	}
	if rate := find("anthropic/claude-sonnet-5-5"); rate.CacheRead != rate.Input/20 {
		t.Errorf("a cache read costs %v, want a twentieth of %v", rate.CacheRead, rate.Input)
	}
	if eu, global := find("bedrock/eu.anthropic.claude-opus-5-5"), find("bedrock/global.anthropic.claude-opus-5-5"); eu.Input <= global.Input {
		t.Errorf("a region costs %v, want more than %v", eu.Input, global.Input)
	}
	if rate := find("openai/gpt-5.5"); rate.Long.Above != 272_000 || rate.Long.Input <= rate.Input {
		t.Errorf("a long prompt costs %+v", rate.Long)
	}
}

func TestALongPromptCostsMore(t *testing.T) {
	table, err := load(t, `{"version": 1, "models": {"m": {"input": 1, "output": 2, "longContext": {"above": 1000000, "input": 3, "output": 4}}}}`)
	if err != nil {
		t.Fatal(err)
	}
	rate, _ := table.Find("p", "", "m")
	for input, want := range map[int64]float64{1_000_000: 3, 2_000_000: 10} {
		if got := rate.Cost(&apiv1.Usage{InputTokens: input, OutputTokens: 1_000_000}); got != want {
			t.Errorf("%d tokens cost %v, want %v", input, got, want)
		}
	}
}

func TestBadFiles(t *testing.T) {
	models := func(s string) string { return "{\"version\":1,\"models\":{\n" + s + "}}" }
	for text, want := range map[string]string{
		"{\n\"a\" 1}":                         "p.jsonc: line 2",
		`[]`:                                  "p.jsonc:1: expected an object",
		`{"version":2,"models":{}}`:           `"version" must be written as 1`,
		models(`"m":{"input":1}`):             `p.jsonc:2: "output" is missing`,
		models(`"m":{"input":"$1"}`):          "p.jsonc:2: a price must be a number",
		models(`"m":{"input":-1}`):            "p.jsonc:2: a price must be a number",
		models(`"m":{"cache_read":1}`):        `p.jsonc:2: unknown key "cache_read"`,
		models(`"m":{},"M":{}`):               `p.jsonc:2: "m" is set twice`,
		strings.Repeat("[", 256<<10):          "p.jsonc: ",
		strings.Repeat(" ", 256<<10) + "{}\n": "at most 256 KiB",
	} {
		if _, err := load(t, text); !fault.Is(err, fault.Validation) || !strings.Contains(err.Error(), want) {
			t.Errorf("Load(%.60q) = %.200v, want %q", text, err, want)
		}
	}
	if _, err := price.Load(filepath.Join(t.TempDir(), "none")); !fault.Is(err, fault.Validation) {
		t.Errorf("Load() of a missing file = %v", err)
	}
}

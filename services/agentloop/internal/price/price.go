// Package price turns tokens into US dollars. A model that no table lists has
// no price: it never borrows one from a model with a similar name.
package price

import (
	_ "embed"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

//go:embed prices.jsonc
var defaults []byte

// Rate is a model's prices, in US dollars per million tokens.
type Rate struct {
	Input, Output, CacheRead, CacheWrite float64
	// Window is how many tokens of input the model takes, or 0 if the table has none.
	Window int
	// Long replaces the prices in a call with more input than Long.Above, if that is set.
	Long LongRate
}

// LongRate is what some models charge for every token of a call with a long prompt.
type LongRate struct {
	Above                                int
	Input, Output, CacheRead, CacheWrite float64
}

// Cost returns the price of u's tokens.
func (r Rate) Cost(u *apiv1.Usage) float64 {
	if long := r.Long; long.Above > 0 && u.GetInputTokens() > int64(long.Above) {
		r = Rate{Input: long.Input, Output: long.Output, CacheRead: long.CacheRead, CacheWrite: long.CacheWrite}
	}
	read, written := max(u.GetCacheReadTokens(), 0), max(u.GetCacheWriteTokens(), 0)
	fresh, output := max(u.GetInputTokens()-read-written, 0), max(u.GetOutputTokens(), 0)
	return (float64(fresh)*r.Input + float64(read)*r.CacheRead + float64(written)*r.CacheWrite + float64(output)*r.Output) / 1e6
}

// Table is the operator's prices over the built-in ones.
type Table struct{ own map[string]Rate }

// Load reads the operator's file, if file is not empty.
func Load(file string) (*Table, error) {
	if file == "" {
		return &Table{}, nil
	}
	raw, err := os.ReadFile(file)
	if err != nil {
		return nil, fault.New(fault.Validation, "cannot read the price table: %v", err).WithHint("check --prices or TRESTLE_PRICES")
	}
	own, err := parse(file, raw)
	if err != nil {
		return nil, fault.New(fault.Validation, "%v", err).
			WithHint(`a price table looks like {"version": 1, "models": {"my-model": {"input": 3, "output": 15}}}`)
	}
	return &Table{own: own}, nil
}

var builtIn = sync.OnceValue(func() map[string]Rate {
	rates, err := parse("prices.jsonc", defaults)
	if err != nil {
		panic(fmt.Sprint("the built-in price table is broken: ", err))
	}
	return rates
})

var dated = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`-(\d{8}|\d{4}-\d\d-\d\d)$`) })

// Find looks for "provider/model", "source/model" and then "model", first as they are and then
// without a date at the end, ignoring case.
func (t *Table) Find(provider, source, model string) (found Rate, priced bool) {
	model = strings.ToLower(model)
	undated := dated().ReplaceAllString(model, "")
	for _, rates := range []map[string]Rate{t.own, builtIn()} {
		for _, key := range []string{provider + "/" + model, source + "/" + model, model, provider + "/" + undated, source + "/" + undated, undated} {
			if rate, ok := rates[key]; ok && !priced {
				found, priced = rate, true
			} else if found.Window == 0 { // a new price does not hide the window
				found.Window = rate.Window
			}
		}
	}
	return found, priced
}

package descriptor

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/trestle-run/trestle/internal/platform/settings"
)

// Concurrency says whether runs may overlap. Its Key, like those of Rate and
// Debounce, is a template for Input.Resolve.
type Concurrency struct {
	Mode  string `json:"mode"`            // unlimited, limited, serial or latest_wins
	Limit int    `json:"limit,omitempty"` // for limited
	Key   string `json:"key,omitempty"`
}

// AtOnce is how many runs may hold one lane.
func (c Concurrency) AtOnce() int { return max(1, c.Limit) }

// Rate lets at most Limit runs start in any span of Per. The zero value has no limit.
type Rate struct {
	Limit int      `json:"limit"`
	Per   Duration `json:"per"`
	Key   string   `json:"key,omitempty"`
}

// Debounce holds a run back until no newer one has come for Period, or for MaxWait in all.
type Debounce struct {
	Period  Duration `json:"period"`
	MaxWait Duration `json:"max_wait,omitempty"`
	Key     string   `json:"key,omitempty"`
}

// Retry says how a run goes on after a failure. MaxAttempts counts the first try too.
type Retry struct {
	MaxAttempts uint32  `json:"max_attempts"`
	Backoff     Backoff `json:"backoff,omitzero"`
}

// Backoff spaces tries out. In JSON it may be Initial alone.
type Backoff struct {
	Initial Duration `json:"initial,omitempty"`
	Factor  float64  `json:"factor,omitempty"`
	Max     Duration `json:"max,omitempty"`
}

// UnmarshalJSON also accepts a bare duration.
func (b *Backoff) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &b.Initial)
	}
	type fields Backoff
	return json.Unmarshal(data, (*fields)(b))
}

// After is the wait that follows a number of failures, from 1.
func (b Backoff) After(failures uint32) time.Duration {
	initial := cmp.Or(b.Initial, "1s").Value()
	most := cmp.Or(b.Max, "1h").Value()
	if b.Max == "" {
		most = max(most, initial)
	}
	return time.Duration(min(float64(most), float64(initial)*math.Pow(cmp.Or(b.Factor, 2), float64(failures-1))))
}

// Duration is a span as its author wrote it, such as "90s", "1h30m" or "7d".
type Duration string

// Value is 0 for a Duration that is not set.
func (d Duration) Value() time.Duration {
	value, _ := settings.ParsePeriod(string(d)) // It has been checked.
	return value
}

const year = 365 * 24 * time.Hour

func durationFrom(least time.Duration) func(string) error {
	return func(text string) error {
		if value, err := settings.ParsePeriod(text); err != nil || value < least || value > year {
			return fmt.Errorf(`must be a duration from %s to 365d, with its unit in lower case, such as "90s", "30m", "1h30m" or "7d"`, least)
		}
		return nil
	}
}

func (r *report) checkFlow(root *node) {
	for _, field := range []string{"concurrency", "rate", "debounce"} {
		r.check(root.get(field, "key"), checkTemplate)
	}
	backoff := root.get("retry", "backoff")
	for _, n := range []*node{root.get("timeout"), root.get("rate", "per"), root.get("debounce", "period"), root.get("debounce", "max_wait")} {
		r.check(n, durationFrom(time.Second))
	}
	for _, n := range []*node{backoff, backoff.get("initial"), backoff.get("max")} {
		r.check(n, durationFrom(0))
	}
	r.checkOrder(root.get("debounce", "period"), root.get("debounce", "max_wait"))
	r.checkOrder(backoff.get("initial"), backoff.get("max"))
	// Otherwise no retry could ever begin.
	r.checkOrder(cmp.Or(backoff.get("initial"), backoff), root.get("timeout"))
}

// checkOrder reports a cap that is below the duration that it caps.
func (r *report) checkOrder(short, long *node) {
	shortText, _ := short.text()
	longText, _ := long.text()
	if value, err := settings.ParsePeriod(longText); err == nil && value < Duration(shortText).Value() {
		r.atValue(long, "must not be shorter than %s", short.path())
	}
}

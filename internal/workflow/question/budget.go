package question

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// What a budget question can be about: a field of the descriptor's budget, or a model's price.
const (
	MaxUSD     = "max_usd"
	MaxTokens  = "max_tokens"
	MaxCompute = "max_compute_seconds"
	Price      = "price"
)

// Budget is a question that a run's budget asks. Its gate's entry says all of
// this, so the runner refuses exactly the answers that the worker could not read.
type Budget struct {
	About string
	// Cap is the value that has been reached, and Model the one with no price.
	Cap   float64
	Model string
}

// BudgetAnswer is what a person decided.
type BudgetAnswer struct {
	Cancel bool
	// Lift removes the cap, which for a price is max_usd.
	Lift bool
	Cap  float64
	// Input and Output are a model's prices, in US dollars per million tokens.
	Input, Output float64
}

type budgetKind struct {
	options []string
	other   string
	units   map[string]float64
}

var budgetKinds = map[string]budgetKind{
	MaxUSD: {
		options: []string{"+$10", "+$25", "+$100"},
		other:   "an amount: +$5 raises the cap by that much, and $50 sets it",
		units:   map[string]float64{"": 1, "usd": 1, "dollar": 1, "dollars": 1, "k": 1e3},
	},
	MaxTokens: {
		options: []string{"+100k", "+1M", "+10M"},
		other:   "an amount: +50k raises the cap by that much, and 2M sets it",
		units:   map[string]float64{"": 1, "token": 1, "tokens": 1, "k": 1e3, "ktokens": 1e3, "m": 1e6, "mtokens": 1e6},
	},
	MaxCompute: {
		options: []string{"+15min", "+1h", "+4h"},
		other:   "a time: +90s raises the cap by that much, and 2h sets it",
		units: map[string]float64{
			"": 1, "s": 1, "sec": 1, "secs": 1, "second": 1, "seconds": 1,
			"m": 60, "min": 60, "mins": 60, "minute": 60, "minutes": 60,
			"h": 3600, "hr": 3600, "hrs": 3600, "hour": 3600, "hours": 3600,
		},
	},
	Price: {
		options: []string{"free", "no cap"},
		other:   "its prices in dollars per million input and output tokens, such as 3/15",
	},
}

// Entry names the question in every attempt of a run. Gates are stored under it, so it must not change.
func (b Budget) Entry() string {
	if b.About == Price {
		return "budget price " + b.Model
	}
	return fmt.Sprint("budget ", b.About, " ", b.Cap)
}

// BudgetOf returns the question that a gate's entry names, if it is a budget's.
func BudgetOf(entry string) (Budget, bool) {
	parts := strings.SplitN(entry, " ", 3)
	if len(parts) != 3 || parts[0] != "budget" {
		return Budget{}, false
	}
	if parts[1] == Price {
		return Budget{About: Price, Model: parts[2]}, true
	}
	_, known := budgetKinds[parts[1]]
	limit, err := strconv.ParseFloat(parts[2], 64)
	return Budget{About: parts[1], Cap: limit}, known && err == nil
}

// Form is how the question is shown.
func (b Budget) Form() Form {
	kind := budgetKinds[b.About]
	return Form{Kind: Choice, Options: append(append([]string{}, kind.options...), "cancel"), OtherLabel: kind.other}
}

// Show words an amount in the unit of the question's cap.
func (b Budget) Show(amount float64) string {
	switch b.About {
	case MaxTokens:
		return fmt.Sprintf("%.0f tokens", amount)
	case MaxCompute:
		return fmt.Sprintf("%.0fs", math.Floor(amount))
	}
	return "$" + strconv.FormatFloat(math.Round(amount*1e9)/1e9, 'f', -1, 64)
}

// Read returns what an answer means, or a VALIDATION error if it is unclear or raises nothing.
func (b Budget) Read(typed string) (BudgetAnswer, error) {
	text := strings.Join(strings.Fields(strings.ToLower(strings.TrimPrefix(typed, "\uFEFF"))), " ")
	switch {
	case text == "cancel":
		return BudgetAnswer{Cancel: true}, nil
	case text == "no cap":
		return BudgetAnswer{Lift: true}, nil
	case b.About == Price:
		if answer, ok := readPrice(text); ok {
			return answer, nil
		}
		return BudgetAnswer{}, b.refuse("%.200q is not two prices", typed)
	}
	text, adds := strings.CutPrefix(text, "+")
	limit, ok := b.readAmount(text)
	if !ok {
		return BudgetAnswer{}, b.refuse("%.200q is not an amount for budget.%s", typed, b.About)
	}
	if adds {
		limit += b.Cap
	}
	if limit <= b.Cap {
		return BudgetAnswer{}, b.refuse("%.200q does not raise the cap, which is %s", typed, b.Show(b.Cap))
	}
	return BudgetAnswer{Cap: limit}, nil
}

func (b Budget) refuse(format string, args ...any) error {
	return fault.New(fault.Validation, Refused+format, args...).
		WithHint(`give %s; or "no cap", or "cancel" to end the run`, budgetKinds[b.About].other)
}

var (
	// A separator counts only between groups of three digits, since "1,5" may mean one and a half.
	amountSyntax = regexp.MustCompile(`^ ?(\$?) ?([1-9]\d{0,2}(?:[, _'’]\d{3}){1,3}|\d{1,12})?(\.\d+)? ?([a-z ]*?) ?(\$?)$`)
	priceSyntax  = regexp.MustCompile(`^\$?(\d{1,6}(?:\.\d+)?|\.\d+)\$?(?: ?/ ?|,? )\$?(\d{1,6}(?:\.\d+)?|\.\d+)\$?$`)
	separators   = strings.NewReplacer(",", "", " ", "", "_", "", "'", "", "’", "")
)

func (b Budget) readAmount(text string) (float64, bool) {
	match := amountSyntax.FindStringSubmatch(text)
	if match == nil {
		return 0, false
	}
	dollars, whole, fraction := match[1]+match[5] != "", match[2], match[3]
	unit, known := budgetKinds[b.About].units[separators.Replace(match[4])]
	// Tokens are whole, so "50.000" is more likely fifty thousand than fifty.
	unclear := b.About == MaxTokens && unit == 1 && fraction != ""
	number, err := strconv.ParseFloat(separators.Replace(whole)+fraction, 64)
	return number * unit, err == nil && known && !unclear && (!dollars || b.About == MaxUSD)
}

func readPrice(text string) (BudgetAnswer, bool) {
	if text == "free" || strings.Trim(text, "$") == "0" {
		return BudgetAnswer{}, true
	}
	match := priceSyntax.FindStringSubmatch(text)
	if match == nil {
		return BudgetAnswer{}, false
	}
	input, _ := strconv.ParseFloat(match[1], 64) // The pattern allows only numbers.
	output, _ := strconv.ParseFloat(match[2], 64)
	return BudgetAnswer{Input: input, Output: output}, true
}

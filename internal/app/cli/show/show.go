// Package show formats values for people and for scripts. Text from programs,
// models and other users stays text: none of it can steer a terminal.
package show

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"golang.org/x/term"
	"google.golang.org/protobuf/types/known/timestamppb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"
)

var colour = regexp.MustCompile("\x1b\\[[0-9;]*m")

// Text drops colour codes, and replaces other control characters but line
// breaks and tabs.
func Text(s string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(colour.ReplaceAllString(s, ""), "\r\n", "\n"))
}

var oneLine = strings.NewReplacer("\n", " ", "\t", " ")

// Line is Text on one line.
func Line(s string) string { return oneLine.Replace(Text(s)) }

// Clip cuts s to n characters, and marks the cut.
func Clip(s string, n int) string {
	for i := range s {
		if n--; n < 0 {
			return s[:i] + "…"
		}
	}
	return s
}

// Table aligns rows, with a dash for an empty cell.
func Table(w io.Writer, rows [][]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(Line(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// Fields aligns pairs of a label and a value, leaving out the empty ones.
func Fields(w io.Writer, pairs ...string) error {
	var rows [][]string
	for i := 0; i < len(pairs); i += 2 {
		if pairs[i+1] != "" {
			rows = append(rows, []string{pairs[i] + ":", pairs[i+1]})
		}
	}
	return Table(w, rows)
}

// Error writes a failure with its stack, its causes and its hint.
func Error(w io.Writer, label string, e *apiv1.Error) {
	fmt.Fprintf(w, "%s: %s\n", Line(label), Text(e.GetMessage()))
	if e.GetPath() != "" {
		fmt.Fprintf(w, "node: %s\n", Line(e.GetPath()))
	}
	for line := range strings.Lines(Text(e.GetStack())) {
		switch line = strings.TrimSpace(line); {
		case strings.HasPrefix(line, "Caused by: "):
			fmt.Fprintln(w, line)
		case strings.HasPrefix(line, "at ") && line != "at new Promise (<anonymous>)":
			fmt.Fprintln(w, "   ", line)
		}
	}
	if e.GetHint() != "" {
		fmt.Fprintf(w, "hint: %s\n", Text(e.GetHint()))
	}
}

// Indent spreads JSON text over lines.
func Indent(jsonText string) string {
	var out bytes.Buffer
	if json.Indent(&out, []byte(jsonText), "", "  ") != nil {
		return jsonText
	}
	return out.String()
}

// Output prints a run's output. A pipe gets the JSON text; a terminal gets it
// indented, a string without its quotes, and nothing for null.
func Output(f *os.File, jsonText string) (err error) {
	var text string
	switch {
	case jsonText == "":
	case !term.IsTerminal(int(f.Fd())):
		_, err = fmt.Fprintln(f, jsonText)
	case jsonText == "null":
	case json.Unmarshal([]byte(jsonText), &text) == nil:
		_, err = fmt.Fprintln(f, Text(text))
	default:
		_, err = fmt.Fprintln(f, Text(Indent(jsonText)))
	}
	return err
}

// Time is in the local zone; empty for nil.
func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().Local().Format(time.DateTime)
}

// Span is the time between two others; empty unless both are set.
func Span(from, to *timestamppb.Timestamp) string {
	if from == nil || to == nil {
		return ""
	}
	d := to.AsTime().Sub(from.AsTime())
	switch {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Minute:
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// Cost says what model calls cost, as far as that is known; empty for none.
func Cost(u *apiv1.Usage) string {
	switch {
	case u.GetModelCalls() == 0:
		return ""
	case u.GetUnpricedCalls() == u.GetModelCalls():
		return "no price"
	case u.GetUnpricedCalls() > 0:
		return fmt.Sprintf("over $%.4f", u.GetCostUsd())
	}
	return fmt.Sprintf("$%.4f", u.GetCostUsd())
}

// Usage sums up model calls; empty for none.
func Usage(u *apiv1.Usage) string {
	calls := fmt.Sprintf("%d model calls", u.GetModelCalls())
	switch u.GetModelCalls() {
	case 0:
		return ""
	case 1:
		calls = "1 model call"
	}
	if u.GetInputTokens()+u.GetOutputTokens() == 0 {
		return calls
	}
	return fmt.Sprintf("%s, %d tokens in, %d out, %s", calls, u.GetInputTokens(), u.GetOutputTokens(), Cost(u))
}

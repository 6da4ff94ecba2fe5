package files

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/platform/textfile"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

// Edit returns the tool edit.
func Edit(env tools.Env) tools.Tool {
	return fileTool(env, tools.Tool{
		Name:        "edit",
		StaysInRun:  true,
		Description: "Replace exact text in a file. old_string must match once, indentation included, unless replace_all is true.",
		InputSchema: `{"type":"object","properties":{
			"path":{"type":"string","minLength":1},
			"old_string":{"type":"string","minLength":1},
			"new_string":{"type":"string"},
			"replace_all":{"type":"boolean"}
		},"required":["path","old_string","new_string"],"additionalProperties":false}`,
	}, (*folder).edit)
}

type editArgs struct {
	Path string
	Old  string `json:"old_string"`
	New  string `json:"new_string"`
	All  bool   `json:"replace_all"`
}

func (f *folder) edit(_ context.Context, args editArgs) (_ tools.Result, err error) {
	defer func() {
		if err != nil {
			err = f.explain(args.Path, err)
		}
	}()
	resolved, err := f.resolve(args.Path)
	if err != nil {
		return tools.Result{}, err
	}
	lock := f.lock(resolved)
	lock.Lock()
	defer lock.Unlock()
	raw, err := f.load(resolved)
	if err != nil {
		return tools.Result{}, err
	}
	before, err := textfile.Decode(raw)
	if err != nil {
		return tools.Result{}, err
	}
	if tools.IsBinary(before) {
		return tools.Result{}, errBinary
	}
	if again, err := encodeLike(raw, before); err != nil || !bytes.Equal(again, raw) {
		return tools.Result{}, errors.New("it is damaged UTF-16, and editing would change other bytes; convert it to UTF-8 first")
	}
	if err := checkEncoding(before, args.New); err != nil {
		return tools.Result{}, err
	}
	after, n, err := replace(f.env.Redactor, string(before), args)
	if err != nil {
		return tools.Result{}, err
	}
	if raw, err = encodeLike(raw, []byte(after)); err != nil {
		return tools.Result{}, err
	}
	if err := f.store(resolved, raw); err != nil {
		return tools.Result{}, err
	}
	result := f.changed(resolved, string(before), after, false)
	result.Text = fmt.Sprintf("Replaced %s in %s.", tools.Count(n, "match", "matches"), resolved)
	return result, nil
}

func toLF(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// replace matches whatever the line endings are, and keeps every byte outside the matches.
func replace(r *redact.Redactor, text string, args editArgs) (after string, n int, err error) {
	plain, old, replacement := toLF(text), toLF(args.Old), toLF(args.New)
	n = strings.Count(plain, old)
	markers := without(r.Markers(replacement), r.Markers(old))
	if n == 0 {
		markers = r.Markers(old)
	}
	if err := protectSecrets(r, text, markers); err != nil {
		return "", 0, err
	}
	switch {
	case n == 0:
		return "", 0, fmt.Errorf("old_string was not found; %s", closest(maskLines(r, plain), old))
	case old == replacement:
		return "", 0, fmt.Errorf("old_string and new_string are the same (found at %s), so there is nothing to change", matchLines(plain, old))
	case !args.All && strings.Index(plain, old) != strings.LastIndex(plain, old):
		return "", 0, fmt.Errorf("old_string matches more than once, at %s; include more of the text around it, or set replace_all", matchLines(plain, old))
	case len(text)+n*(len(replacement)-len(old)) > maxFile:
		return "", 0, errTooBig
	}

	// take returns the bytes of text behind the next length bytes of plain.
	at := 0
	take := func(length int) string {
		from := at
		for range length {
			if strings.HasPrefix(text[at:], "\r\n") {
				at++
			}
			at++
		}
		return text[from:at]
	}
	var out strings.Builder
	withCRLF := strings.ReplaceAll(replacement, "\n", "\r\n")
	lastBreak, lineEnd := strings.LastIndexByte(text, '\n'), -1
	for range n {
		kept, rest, _ := strings.Cut(plain, old)
		plain = rest
		out.WriteString(take(len(kept)))
		// New lines end as the line of the match does, or else as the one before it.
		if at > lastBreak {
			lineEnd = lastBreak
		} else if at > lineEnd {
			lineEnd = at + strings.IndexByte(text[at:], '\n')
		}
		if lineEnd > 0 && text[lineEnd-1] == '\r' {
			out.WriteString(withCRLF)
		} else {
			out.WriteString(replacement)
		}
		take(len(old))
	}
	return out.String() + text[at:], n, nil
}

// matchLines names the first lines on which old begins.
func matchLines(text, old string) string {
	const most = 10
	var numbers []string
	for from := 0; len(numbers) <= most; from++ {
		i := strings.Index(text[from:], old)
		if i < 0 {
			break
		}
		from += i
		numbers = append(numbers, strconv.Itoa(1+strings.Count(text[:from], "\n")))
	}
	if len(numbers) > most {
		numbers[most] = "…"
	}
	if numbers = slices.Compact(numbers); len(numbers) == 1 {
		return "line " + numbers[0]
	}
	return "lines " + strings.Join(numbers, ", ")
}

// closest points at the lines that begin most like old, whatever their spacing and case.
func closest(masked, old string) string {
	squeeze := func(line string) string { return strings.ToLower(strings.Join(strings.Fields(line), "")) }
	firstLine, _, _ := strings.Cut(strings.TrimSpace(old), "\n")
	want := tools.FirstChars(squeeze(firstLine), 200)
	var rows []string
	best, number := max(len(want)/2, 1), 0
	for line := range strings.Lines(masked) {
		number++
		have := squeeze(line)
		if best > len(want) || !strings.Contains(have, want[:best]) {
			continue
		}
		for best < len(want) && strings.Contains(have, want[:best+1]) {
			best, rows = best+1, nil
		}
		if len(rows) < 3 {
			rows = append(rows, fmt.Sprintf("line %d: %s", number, tools.Shorten(strings.TrimSuffix(line, "\n"), 200)))
		}
	}
	if len(rows) == 0 {
		return "read the file again and copy the text exactly"
	}
	return "copy the text exactly, spacing included. Closest to its first line:\n" + strings.Join(rows, "\n")
}

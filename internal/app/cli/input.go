package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"golang.org/x/term"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// readText reads a file that a person saved, or with "-" standard input.
func readText(file string, limit int) (string, error) {
	from, name := os.Stdin, "standard input"
	if file != "-" {
		var err error
		if from, err = os.Open(file); err != nil {
			return "", fault.New(fault.Validation, "%v", err)
		}
		defer from.Close()
		name = file
	}
	raw, err := io.ReadAll(io.LimitReader(from, int64(limit)+1))
	if err != nil {
		return "", fault.New(fault.Validation, "%v", err)
	}
	if len(raw) > limit {
		return "", fault.New(fault.LimitExceeded, "%s is over the limit of %d KiB", name, limit>>10)
	}
	text, err := textfile.Decode(raw)
	if err != nil {
		return "", err
	}
	return string(text), checkText(name, string(text))
}

func checkText(name, text string) error {
	if utf8.ValidString(text) {
		return nil
	}
	return fault.New(fault.Validation, "%s is not UTF-8 text", name).WithHint("save it as UTF-8, or encode binary data with base64")
}

// readHidden asks at a terminal without echo. Elsewhere it reads all of standard
// input, less one final line break.
func readHidden(ctx context.Context, prompt string) (string, error) {
	fd := int(os.Stdin.Fd())
	state, notTerminal := term.GetState(fd)
	var text string
	finished := make(chan error, 1)
	go func() {
		var err error
		if notTerminal != nil {
			text, err = readText("-", maxSecretBytes)
		} else {
			var typed []byte
			fmt.Fprintf(os.Stderr, "%s: ", prompt)
			typed, err = term.ReadPassword(fd)
			fmt.Fprintln(os.Stderr)
			text = string(typed)
		}
		finished <- err
	}()
	select {
	case err := <-finished:
		return chomp(text), err
	case <-ctx.Done():
		if notTerminal == nil {
			_ = term.Restore(fd, state) // Echo would stay off.
		}
		return "", ctx.Err()
	}
}

func chomp(text string) string {
	if line, ok := strings.CutSuffix(text, "\n"); ok {
		return strings.TrimSuffix(line, "\r")
	}
	return text
}

const (
	maxInputBytes = 25 << 20
	// The parser of comments recurses, so it gets only what a person could type.
	maxCommentedBytes = 1 << 20
)

// readInput reads the value of a flag such as --input: JSON, @FILE, or - for standard input.
func readInput(name, flag string) (string, error) {
	text, err := flag, checkText(name, flag)
	if file, ok := strings.CutPrefix(flag, "@"); ok || flag == "-" {
		if text, err = readText(file, maxInputBytes); err == nil && strings.TrimSpace(text) == "" {
			err = fault.New(fault.Validation, "%s %s is empty", name, flag).WithHint("for none, leave %s out", name)
		}
	}
	if err != nil || strings.TrimSpace(text) == "" {
		return "", err
	}
	raw := []byte(text + "\n") // Which ends a last comment.
	if len(raw) <= maxCommentedBytes {
		raw, err = hujson.Standardize(textfile.LF(raw))
	}
	var compact bytes.Buffer
	if err == nil {
		err = json.Compact(&compact, raw)
	}
	if err != nil {
		return "", fault.New(fault.Validation, "%s is not JSON: %s", name, strings.TrimPrefix(err.Error(), "hujson: ")).
			WithHint(`write %s '{"name": "value"}', or %[1]s @FILE; a lone string needs its double quotes too`, name)
	}
	return compact.String(), nil
}

package cli

import (
	"bufio"
	"context"
	"os"
	"sync"

	"golang.org/x/term"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// keyboard reads a line of standard input only when one is wanted, so that a
// command in the background is not stopped for reading.
type keyboard struct {
	want  chan struct{}
	lines chan string
	// err is set before lines is closed.
	err error
}

var stdin = sync.OnceValue(func() *keyboard {
	k := &keyboard{want: make(chan struct{}), lines: make(chan string)}
	go func() {
		defer close(k.lines)
		typed := bufio.NewScanner(os.Stdin)
		if !term.IsTerminal(int(os.Stdin.Fd())) { // The decoder waits for three bytes, which is more than "1\n".
			typed = bufio.NewScanner(textfile.NewReader(os.Stdin))
		}
		for typed.Buffer(nil, maxInputBytes); ; k.lines <- typed.Text() {
			if <-k.want; !typed.Scan() {
				k.err = typed.Err()
				return
			}
		}
	}()
	return k
})

func atTerminal() bool {
	return term.IsTerminal(int(os.Stdin.Fd())) && term.IsTerminal(int(os.Stderr.Fd()))
}

// line returns false at the end of the input, or of ctx.
func (k *keyboard) line(ctx context.Context) (string, bool, error) {
	for {
		select {
		case k.want <- struct{}{}:
		case <-ctx.Done():
			return "", false, nil
		case line, ok := <-k.lines:
			if !ok && k.err != nil {
				return "", false, fault.New(fault.Validation, "cannot read a line of standard input: %v", k.err).WithHint("a line may have 25 MiB")
			}
			return line, ok, checkText("standard input", line)
		}
	}
}

package exec

import (
	"crypto/rand"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/worker/internal/live"
	"github.com/trestle-run/trestle/worker/internal/tools"
	"github.com/trestle-run/trestle/worker/internal/tools/files"
)

const (
	maxShown = 32 << 10
	maxSpill = 8 << 20
)

// capture masks one stream of a command, passes it on live, and
// keeps what the result needs.
type capture struct {
	env    tools.Env
	name   string
	stream *redact.Stream
	// head and tail are how many bytes the model sees of a long stream.
	head, tail int

	live io.Writer

	start []byte // the first maxSpill bytes
	end   []byte // at least the last tail bytes
	total int
	// charged ends the run's charge for start, which was made when that had chargedFor bytes of room.
	charged    func()
	chargedFor int
}

// watch returns where a call's output goes while it runs.
func watch(env tools.Env, call tools.Call) *live.Output {
	return env.Live.Masked(func(stream, text string) {
		if call.Output != nil {
			call.Output(stream, text)
		}
	})
}

func newCapture(env tools.Env, watched io.Writer, name string, shown int) *capture {
	head := shown * 3 / 10
	return &capture{env: env, name: name, stream: env.Redactor.Stream(), head: head, tail: shown - head, live: watched}
}

func (c *capture) Write(chunk []byte) (int, error) {
	c.add(c.stream.Write(string(chunk)))
	return len(chunk), nil
}

func (c *capture) add(text string) {
	c.total += len(text)
	c.start = append(c.start, text[:min(len(text), maxSpill-len(c.start))]...)
	if cap(c.start) > c.chargedFor {
		c.close()
		c.chargedFor = cap(c.start)
		c.charged = c.env.Account.Hold(2 * c.chargedFor)
	}
	if c.end = append(c.end, text...); len(c.end) > 4*c.tail {
		c.end = append(c.end[:0], c.end[len(c.end)-c.tail:]...)
	}
	_, _ = io.WriteString(c.live, text) // It never fails.
}

func (c *capture) close() {
	if c.charged != nil {
		c.charged()
	}
}

// LogPrefix begins the names of the files in the run's temporary directory that hold a long output.
const LogPrefix = "bash-"

func (c *capture) cut() bool { return c.total > c.head+c.tail }

// finish ends the stream and returns what the model sees of it.
func (c *capture) finish() string {
	c.add(c.stream.Flush())
	// The run may have learnt a secret while the command ran.
	start := c.env.Redactor.String(string(c.start))
	if !c.cut() || len(start) <= c.head+c.tail {
		return start
	}
	end := c.env.Redactor.String(string(c.end))
	head, tail := start[:tools.RuneStart(start, c.head)], end[max(0, len(end)-c.tail):]
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(tail[0]); i++ {
		tail = tail[1:]
	}
	var where string
	name := fmt.Sprintf("%s%s-%s.log", LogPrefix, c.name, strings.ToLower(rand.Text()[:10]))
	switch file, err := c.env.CreateTemp(name, start); {
	case err != nil:
		where = fmt.Sprintf("They could not be saved: %v", files.Cause(err))
	case c.total > maxSpill:
		where = "Use bash to see the first 8 MiB in " + file
	default:
		where = "Use bash to see it all in " + file
	}
	return fmt.Sprintf("%s\n[%d bytes cut. %s]\n%s", head, c.total-len(head)-len(tail), where, tail)
}

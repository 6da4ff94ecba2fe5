package node

import (
	"bufio"
	"errors"
	"io"
	"sync"

	"google.golang.org/protobuf/encoding/protojson"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

const (
	maxLineBytes = 64 << 20
	// An empty message takes three bytes to send and over a hundred to hold.
	maxLineValues = 100_000
)

// Channel speaks trestle.host.v1 with a program.
type Channel struct {
	in *bufio.Reader

	mu  sync.Mutex
	out io.Writer
}

// NewChannel returns a Channel that reads from in and writes to out.
func NewChannel(in io.Reader, out io.Writer) *Channel {
	return &Channel{in: bufio.NewReaderSize(in, 64<<10), out: out}
}

// Send is safe for concurrent use. It blocks while the program is busy, so the
// goroutine that calls Receive must leave it to others once the program runs.
func (c *Channel) Send(message *hostv1.WorkerMessage) error {
	// Encoded under the lock, so that the messages which wait are not held twice.
	c.mu.Lock()
	defer c.mu.Unlock()
	line, err := protojson.Marshal(message)
	if err != nil {
		return err
	}
	_, err = c.out.Write(append(line, '\n'))
	return err
}

// Receive returns the next message, whose field rules are left to Check. Its
// error is io.EOF once the process is gone, and otherwise the program's fault.
func (c *Channel) Receive() (*hostv1.ProgramMessage, error) {
	var line []byte
	for {
		part, err := c.in.ReadSlice('\n')
		if line = append(line, part...); len(line) > maxLineBytes {
			return nil, Violation("a line of over 64 MiB")
		} else if err == nil {
			break
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return nil, io.EOF
		}
	}
	if len(line) > maxLineValues && jsonsize.Of(line).Values > maxLineValues {
		return nil, Violation("a message of over 100,000 values")
	}
	message := new(hostv1.ProgramMessage)
	// The parser's error is left out, as it may quote part of a secret.
	if protojson.Unmarshal(line, message) != nil {
		return nil, Violation("a line that is no message")
	}
	return message, nil
}

// Check returns a VALIDATION error for the field rules that message breaks.
func Check(message *hostv1.ProgramMessage) error { return rpc.Validate(message, "call.") }

// Violation is the failure of a program that broke the protocol by sending what.
func Violation(what string) error {
	return fault.New(fault.ProgramError, "the program sent the worker %s", what).
		WithHint("descriptors 3 and 4 belong to the SDK: do not write to them")
}

package files

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	// maxLine is how many bytes of one line are looked at.
	maxLine = 1 << 20
	// maxScan is how many bytes of one file are looked at.
	maxScan = 1 << 30
)

var (
	errBinary  = errors.New("it is an image, a PDF or another binary file, and this tool takes only text; inspect it with a command instead")
	errTooLong = errors.New("only its first 1 GiB can be scanned; use a command such as tail instead")
)

// scanLines calls visit, until it returns false, with each masked line of a
// text file and its number. A line ends with "\n" if the file's did, whatever
// its line ending. One that is longer than maxLine comes cut to that.
func scanLines(ctx context.Context, file io.Reader, r *redact.Redactor, visit func(number int, line string) bool) error {
	in := bufio.NewReaderSize(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), tools.SniffSize)
	if head, err := in.Peek(tools.SniffSize); err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if tools.IsBinary(head) {
		return errBinary
	}
	stream, buffer := r.LineStream(), make([]byte, tools.SniffSize)
	var line []byte
	number, visited := 1, false
	for total := 0; total <= maxScan; {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, err := in.Read(buffer)
		total += n
		text := stream.Write(string(buffer[:n]))
		if errors.Is(err, io.EOF) {
			text += stream.Flush()
		} else if err != nil {
			return err
		}
		for part := range strings.Lines(text) {
			ended := strings.HasSuffix(part, "\n")
			if !visited {
				line = append(line, part[:min(len(part), maxLine-len(line))]...)
				if visited = ended || len(line) == maxLine; visited {
					if bytes.HasSuffix(line, []byte("\r\n")) {
						line = append(line[:len(line)-2], '\n')
					}
					if !visit(number, string(line)) {
						return nil
					}
					line = line[:0]
				}
			}
			if ended {
				number, visited = number+1, false
			}
		}
		if err != nil {
			if len(line) > 0 {
				visit(number, string(line))
			}
			return nil
		}
	}
	return errTooLong
}

package tools

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/trestle-run/trestle/internal/platform/redact"
)

const (
	// maxEventChars bounds the copy of any output that goes into an event.
	maxEventChars = 32_000
	// maxLine is how many bytes of one line are looked at.
	maxLine = 1 << 20
	// maxScan is how many bytes of one file are looked at.
	maxScan = 1 << 30
	// sniffSize is how many bytes decide whether a file is text.
	sniffSize = 8 << 10
)

var (
	errBinary  = errors.New("it is an image, a PDF or another binary file, and this tool takes only text; inspect it with a command instead")
	errTooLong = errors.New("only its first 1 GiB can be scanned; use a command such as tail instead")
)

// clean makes text valid UTF-8 without NUL, which stores and providers refuse.
func clean(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

// firstChars returns at most n characters of text.
func firstChars(text string, n int) string {
	for i := range text {
		if n--; n < 0 {
			return text[:i]
		}
	}
	return text
}

// shorten cuts text to n characters, and shows that it did.
func shorten(text string, n int) string {
	if short := firstChars(text, n); short != text {
		return short + "…"
	}
	return text
}

// runeStart moves an offset in text back to the start of its character.
func runeStart(text string, i int) int {
	for back := 1; back < utf8.UTFMax && 0 < i && i < len(text) && !utf8.RuneStart(text[i]); back++ {
		i--
	}
	return i
}

// oneRow quotes a file name that would break a list of names.
func oneRow(name string) string {
	if strings.ContainsFunc(name, func(c rune) bool { return c < ' ' }) {
		return strconv.Quote(name)
	}
	return name
}

func count(n int, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}

func isBinary(text []byte) bool {
	return bytes.IndexByte(text[:min(len(text), sniffSize)], 0) >= 0 || bytes.HasPrefix(text, []byte("%PDF-"))
}

// scanLines calls visit, until it returns false, with each masked line of a
// text file and its number. A line ends with "\n" if the file's did, whatever
// its line ending. One that is longer than maxLine comes cut to that.
func scanLines(ctx context.Context, file io.Reader, r *redact.Redactor, visit func(number int, line string) bool) error {
	in := bufio.NewReaderSize(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), sniffSize)
	if head, err := in.Peek(sniffSize); err != nil && !errors.Is(err, io.EOF) {
		return err
	} else if isBinary(head) {
		return errBinary
	}
	stream, buffer := r.LineStream(), make([]byte, sniffSize)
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

package files

import (
	"bytes"
	"errors"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"

	"github.com/trestle-run/trestle/worker/internal/tools"
)

var errNotUTF8 = errors.New("it is not UTF-8, so text beyond ASCII would be garbled in it, and nothing was changed; " +
	"write only ASCII, or first convert the file with a command such as iconv")

// checkEncoding refuses to put added into a decoded text file whose encoding we do not know.
// ASCII is the same in nearly all of them.
func checkEncoding(text []byte, added string) error {
	if !utf8.Valid(text) && !tools.IsBinary(text) && strings.ContainsFunc(added, func(c rune) bool { return c >= utf8.RuneSelf }) {
		return errNotUTF8
	}
	return nil
}

func isUTF16(raw []byte) bool {
	return bytes.HasPrefix(raw, []byte("\xff\xfe")) || bytes.HasPrefix(raw, []byte("\xfe\xff"))
}

// encodeLike undoes textfile.Decode: it gives text the byte order mark and encoding of raw.
func encodeLike(raw, text []byte) ([]byte, error) {
	switch {
	case bytes.HasPrefix(raw, []byte("\xff\xfe")):
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(text)
	case bytes.HasPrefix(raw, []byte("\xfe\xff")):
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().Bytes(text)
	case bytes.HasPrefix(raw, []byte("\uFEFF")):
		return append([]byte("\uFEFF"), text...), nil
	}
	return text, nil
}

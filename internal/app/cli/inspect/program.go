package inspect

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/textfile"
)

// Program is what a debugger is told of a package.
type Program struct {
	Name string

	entryURL, sourceMapURL string
}

type sourceMap struct {
	Version        int       `json:"version"`
	Sources        []string  `json:"sources"`
	SourcesContent []*string `json:"sourcesContent"`
	IgnoreList     []int     `json:"ignoreList,omitempty"`
	Names          []string  `json:"names"`
	Mappings       string    `json:"mappings"`
}

// NewProgram turns the source map of a package's archive into one that names the files in dir, and has the author's text.
func NewProgram(name, dir string, archived []byte) (Program, error) {
	var m sourceMap
	if err := json.Unmarshal(archived, &m); err != nil {
		return Program{}, fmt.Errorf("read the source map: %w", err)
	}
	// An editor knows the package by the author's path, and the build knows what is outside it from the real one.
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Program{}, err
	}
	resolved, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return Program{}, err
	}
	p, entry := Program{Name: name}, -1
	m.SourcesContent = make([]*string, len(m.Sources))
	for i, source := range m.Sources {
		if plain, err := url.PathUnescape(source); err == nil {
			source = plain
		}
		file := filepath.Join(dir, source)
		if !filepath.IsLocal(source) {
			file = filepath.Join(resolved, source)
		}
		m.Sources[i] = (&url.URL{Scheme: "file", Path: file}).String()
		if strings.Contains("/"+source, "/node_modules/") {
			m.IgnoreList = append(m.IgnoreList, i)
		} else if raw, err := os.ReadFile(file); err == nil {
			text, _ := textfile.Decode(raw)                                             // It has been bundled.
			m.SourcesContent[i], entry, p.entryURL = new(string(text)), i, m.Sources[i] // The bundle ends with the entry.
		}
	}
	if entry >= 0 {
		m.Mappings = mapPrelude(m.Mappings, entry)
	}
	text, _ := json.Marshal(m) // It holds only plain values.
	p.sourceMapURL = "data:application/json;base64," + base64.StdEncoding.EncodeToString(text)
	return p, nil
}

// mapPrelude maps the lines before the bundle's first source to the top of the entry, so that the first stop shows that file.
func mapPrelude(mappings string, entry int) string {
	rest := strings.TrimLeft(mappings, ";")
	lines := len(mappings) - len(rest)
	if lines == 0 {
		return mappings
	}
	// Each number counts from the one before, so a last segment, beyond its line's end, goes back to the first source.
	const beyond = 1 << 20
	return "A" + vlq(entry) + "AA" + strings.Repeat(";AAAA", lines-1) + "," + vlq(beyond) + vlq(-entry) + "AA;" + rest
}

// vlq writes a number as a source map does.
func vlq(n int) (text string) {
	const digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
	bits := n << 1
	if n < 0 {
		bits = -n<<1 | 1
	}
	for ; bits >= 32; bits >>= 5 {
		text += string(digits[bits&31|32])
	}
	return text + string(digits[bits])
}

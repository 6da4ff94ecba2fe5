package npm

import (
	"bytes"
	"regexp"
	"slices"
)

// A need is something in a package's code that works only where the package is installed. It is sought in what
// esbuild has printed, which has one spelling, and lacks comments and unused code. A false find costs only speed.
type need struct {
	// word is searched for first, as that is far quicker than a pattern.
	word string
	// before and after must match the text that ends at the word's start, and the text that starts at its end.
	before, after *regexp.Regexp
	reason        string
}

// These reasons have consequences beyond the package itself.
const (
	loadsByName   = "loads modules by a name that it computes"
	startsThreads = "starts a thread or a Node process"
	readsImporter = "looks at the module that imports it"
)

const (
	readsOwnFiles = "finds files beside its own code"
	isNative      = "has native code"
	// computed matches the arguments of a call, unless they start with one whole string.
	computed = `\(\s*(?:/\*.*?\*/\s*|//.*\s*)*(?:[^"'\x60\s/)\\]|"[^"\n]*"\s*[+.]|\x60[^\x60]*\$\{)`
)

var (
	wordStart = regexp.MustCompile(`(?:^|[^\w$.#])$`)
	anything  = regexp.MustCompile(``)
)

func after(pattern string) *regexp.Regexp { return regexp.MustCompile(`^(?:` + pattern + `)`) }

var needs = []need{
	{"__require", wordStart, after(computed + `|\.(?:resolve|cache|extensions|call|apply|bind|main\.require)\b`), loadsByName},
	{"__require", regexp.MustCompile(`[=?:(,] ?$`), after(`[;,)\n]| :`), loadsByName},
	{"import", wordStart, after(computed + `|\.meta\.resolve`), loadsByName},
	{"createRequire", anything, after(`\w*\)?\(`), loadsByName},
	{"eval(", wordStart, after(`["'\x60].{0,40}(?:req|quire)`), loadsByName},
	{"module", wordStart, after(`\d*\.require` + computed), loadsByName},
	{"Worker", regexp.MustCompile(`new [\w.]*$`), after(`\d*\(`), startsThreads},
	{"fork", regexp.MustCompile(`(?:child_?[pP]rocess\w*(?:"\))?|\bcp\d*)\.$`), anything, startsThreads},
	{"fork", wordStart, after(`[^}]*\} (?:from |= __require\()"(?:node:)?child_process"`), startsThreads},
	{"module", wordStart, after(`\d*\.parent\b`), readsImporter},
	{"module", wordStart, after(`\d*\.(?:filename|paths?|children)\b`), readsOwnFiles},
	{"__require", wordStart, after(`\.main\.`), readsOwnFiles},
	{"__trestle_", wordStart, after(`dirname|filename|url`), readsOwnFiles},
	{"import.meta", wordStart, after(`\.(?:url|dirname|filename)|[^.]`), readsOwnFiles},
	{"__glob(", wordStart, anything, readsOwnFiles},
	{"process.dlopen", anything, anything, isNative},
	{"arguments.callee", wordStart, after(`[^;]`), "does not run in strict mode"},
}

// addonLoaders find a compiled addon in the package that calls them.
var addonLoaders = []string{"bindings", "node-gyp-build", "node-gyp-build-optional-packages", "node-pre-gyp", "@mapbox/node-pre-gyp"}

// needsOf returns the reasons why code cannot be bundled.
func needsOf(code []byte) (reasons []string) {
	for _, n := range needs {
		if !slices.Contains(reasons, n.reason) && n.isIn(code) {
			reasons = append(reasons, n.reason)
		}
	}
	return reasons
}

func (n need) isIn(code []byte) bool {
	const reach = 200
	for at := 0; ; {
		i := bytes.Index(code[at:], []byte(n.word))
		if i < 0 {
			return false
		}
		start := at + i
		at = start + len(n.word)
		if n.after.Match(code[at:min(at+reach, len(code))]) && n.before.Match(code[max(0, start-reach):start]) && !inComment(code[:start]) {
			return true
		}
	}
}

// inComment reports whether the last line of code is one of the comments that esbuild keeps, such as those in a class.
func inComment(code []byte) bool {
	line := bytes.TrimSpace(code[bytes.LastIndexByte(code, '\n')+1:])
	if bytes.HasPrefix(line, []byte("/*")) {
		return !bytes.Contains(line, []byte("*/"))
	}
	return bytes.HasPrefix(line, []byte("//")) || bytes.HasPrefix(line, []byte("* "))
}

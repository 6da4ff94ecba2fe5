package program

import (
	"cmp"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

// Events and questions are read by viewers, and a call may hold a token that came in a
// response, which no mask knows. So they show no query, no body and no word that could be one.

const (
	maxLabelBytes = 200
	// minTokenBytes is the length from which a part of a path is shown only if it is made of plain words.
	minTokenBytes = 16
)

var (
	// plainWord matches an operator, a flag with no value, a short name or number, or a path of plain names.
	plainWord = regexp.MustCompile(`^([|&;<>12]{1,4}|-[a-zA-Z]{1,3}|--[a-z-]{0,30}|[a-zA-Z0-9][a-zA-Z0-9._-]{0,6};?|[./]*[a-z]{1,15}([./_-]+[a-z]{1,15}){0,5}/?;?)$`)
	urlHost   = regexp.MustCompile(`^['"]?https?://(?:[^/]*@)?([a-zA-Z0-9.-]+(?::[0-9]{1,5})?)(?:[/?'"]|$)`)
)

// outline returns a masked command line with "…" in place of all but its plain words and its hosts.
func outline(command string) string {
	var words []string
	length := 0
	for word := range strings.FieldsSeq(command) {
		if host := urlHost.FindStringSubmatch(word); host != nil {
			word = host[1]
		} else if !plainWord.MatchString(word) {
			word = "…"
		}
		if word == "…" && len(words) > 0 && words[len(words)-1] == word {
			continue
		}
		words, length = append(words, word), length+len(word)+1
		if length > maxLabelBytes {
			break
		}
	}
	return abridge(strings.Join(words, " "))
}

// address is where a request goes.
type address struct {
	// authority is the host with any port that was named, and path is masked.
	authority, path string
	host            string
	port            uint16
}

// parseAddress copes with a path that only Node would take, such as one with a bare "%".
func parseAddress(m mask.Mask, text string) (address, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	authority, _, _ := strings.Cut(rest, "/")
	origin := url.URL{Host: authority}
	port, err := strconv.ParseUint(cmp.Or(origin.Port(), map[string]string{"http": "80", "https": "443"}[scheme]), 10, 16)
	if err != nil {
		return address{}, fault.New(fault.Validation, "a request must have an http or https address")
	}
	// The whole is masked before it is split, as a secret may be a whole address.
	path, _, _ := strings.Cut(strings.TrimPrefix(m.Text(text), scheme+"://"+authority), "?")
	if !strings.HasPrefix(path, "/") {
		path = "/" + strings.TrimPrefix(path, scheme+"://")
	}
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		if len(segment) >= minTokenBytes && !plainWord.MatchString(segment) && !strings.Contains(segment, "[redacted:") {
			segments[i] = "…"
		}
	}
	return address{authority: authority, path: strings.Join(segments, "/"), host: origin.Hostname(), port: uint16(port)}, nil
}

// abridge cuts masked text to what a question or a notice can show.
func abridge(text string) string {
	if len(text) <= maxLabelBytes {
		return text
	}
	return mask.Head(text, maxLabelBytes) + "…"
}

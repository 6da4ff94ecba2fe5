package settings

import (
	"errors"
	"net/url"
	"strings"

	"github.com/spf13/pflag"
)

// URLVar defines a flag for a URL to which paths are added. It drops a final slash.
func URLVar(f *pflag.FlagSet, p *string, name, usage string) { f.Var((*baseURL)(p), name, usage) }

type baseURL string

func (b *baseURL) Set(text string) error {
	u, err := url.Parse(text)
	if text != "" && (err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" || u.User != nil || strings.ContainsAny(text, "?#")) {
		return errors.New("write it like https://trestle.example.com, with no password or query")
	}
	*b = baseURL(strings.TrimRight(text, "/"))
	return nil
}

func (b *baseURL) String() string { return string(*b) }

func (*baseURL) Type() string { return "URL" }

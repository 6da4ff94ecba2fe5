// Package settings makes every flag a TRESTLE_* variable too.
package settings

import (
	"errors"
	"math"
	"net/url"
	"os"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Variable is the environment variable of a flag: TRESTLE_DATA_DIR for data-dir.
func Variable(flag string) string {
	return "TRESTLE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// FromEnv fills the flags that the command line left unset.
func FromEnv(flags *pflag.FlagSet) error {
	var problems []error
	flags.VisitAll(func(flag *pflag.Flag) {
		// Files of variables and mounted secrets often end a value with a line break.
		value := strings.TrimSpace(os.Getenv(Variable(flag.Name)))
		if flag.Changed || value == "" {
			return
		}
		if err := flags.Set(flag.Name, value); err != nil {
			problems = append(problems, fault.New(fault.Validation, "%s: %v", Variable(flag.Name), err).
				WithHint("it takes a %s", flag.Value.Type()))
		}
	})
	return errors.Join(problems...)
}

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

// Bytes is a flag's value, written as 1048576, 500MB or 2GiB.
type Bytes int64

func (b *Bytes) String() string { return humanize.IBytes(uint64(*b)) }

// Type implements pflag.Value.
func (*Bytes) Type() string { return "size" }

// Set implements pflag.Value.
func (b *Bytes) Set(text string) error {
	n, err := humanize.ParseBytes(text)
	// The library drops commas, so it would read 1,5GB as 15GB.
	if err != nil || strings.Contains(text, ",") || n > math.MaxInt64/2 {
		return errors.New("write a size such as 500MB or 1.5GiB, with no comma")
	}
	*b = Bytes(n)
	return nil
}

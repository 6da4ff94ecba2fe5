package settings

import (
	"errors"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
)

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

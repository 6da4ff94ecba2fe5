package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const smaller = "delete what need not last before the run ends, or narrow workspace.persist"

// checkSize fails with LIMIT_EXCEEDED, naming where most of the excess lies.
func checkSize(entries []Entry) error {
	if len(entries) > MaxEntries {
		places := largest(entries, func(*Entry) int64 { return 1 }, humanize.Comma)
		return fault.New(fault.LimitExceeded, "there are over %s files and directories to save; most are in %s", humanize.Comma(MaxEntries), places).WithHint(smaller)
	}
	// A sparse file can claim a size that would overflow the sum.
	size := func(e *Entry) int64 { return min(e.Size, 1<<44) }
	var total int64
	for i := range entries {
		total += size(&entries[i])
	}
	if total <= MaxBytes {
		return nil
	}
	bytes := func(n int64) string { return humanize.IBytes(uint64(n)) }
	return fault.New(fault.LimitExceeded, "the files to save come to %s, over the limit of %s; the largest are %s",
		bytes(total), bytes(MaxBytes), largest(entries, size, bytes)).WithHint(smaller)
}

// largest names the five heaviest paths that are at most two deep.
func largest(entries []Entry, weigh func(*Entry) int64, format func(int64) string) string {
	weights := map[string]int64{}
	for i := range entries {
		if weight := weigh(&entries[i]); weight > 0 {
			parts := strings.SplitAfterN(entries[i].Path, "/", 3)
			weights[strings.Join(parts[:max(1, len(parts)-1)], "")] += weight
		}
	}
	names := slices.SortedFunc(maps.Keys(weights), func(a, b string) int { return cmp.Or(cmp.Compare(weights[b], weights[a]), cmp.Compare(a, b)) })
	names = names[:min(5, len(names))]
	for i, name := range names {
		names[i] = fmt.Sprintf("%s (%s)", name, format(weights[name]))
	}
	return strings.Join(names, ", ")
}

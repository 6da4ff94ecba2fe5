package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/trestle-run/trestle/internal/workflow/snapshot"
)

// scanned is the secrets that were found in a file.
type scanned struct {
	entry snapshot.Entry
	names []string
}

// secretsIn names the secrets in m's files. A later attempt could
// not mask one whose value has changed by then. Any attempt masks a minted token.
func (k *Keeper) secretsIn(m *snapshot.Manifest) (names []string) {
	if len(k.Secrets) == 0 {
		return nil
	}
	for _, e := range m.Entries {
		if e.Kind != snapshot.File || e.Size == 0 {
			continue
		}
		known, ok := k.scanned[e.Path]
		if !ok || !sameEntry(known.entry, e) {
			known = scanned{e, k.scan(e)}
			k.scanned[e.Path] = known
		}
		names = append(names, known.names...)
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return k.Secrets[name] == "" })
}

func (k *Keeper) scan(e snapshot.Entry) (names []string) {
	file, err := k.Root.OpenFile(e.Path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	stream, buffer := k.Redactor.Stream(), make([]byte, min(e.Size, 1<<20))
	for content := io.LimitReader(file, e.Size); ; {
		n, err := content.Read(buffer)
		names = slices.Compact(append(names, k.Redactor.Markers(stream.Write(string(buffer[:n])))...))
		if err != nil {
			return append(names, k.Redactor.Markers(stream.Flush())...)
		}
	}
}

// fingerprint is salted and short, so that it gives little away. It is empty
// for a secret that the run no longer has.
func (k *Keeper) fingerprint(salt, name string) string {
	value, ok := k.Secrets[name]
	if !ok {
		return ""
	}
	sum := sha256.Sum256([]byte(salt + value))
	return hex.EncodeToString(sum[:3])
}

func sameEntry(a, b snapshot.Entry) bool {
	return snapshot.Equal(&snapshot.Manifest{Entries: []snapshot.Entry{a}}, &snapshot.Manifest{Entries: []snapshot.Entry{b}})
}

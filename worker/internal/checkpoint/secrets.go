package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"slices"
)

// secretsIn names the run's secrets in a file. A later attempt could not mask
// one whose value has changed by then. Any attempt masks a minted token.
func (k *Keeper) secretsIn(content io.Reader, size int64) (names []string) {
	stream, buffer := k.Redactor.Stream(), make([]byte, min(size, 1<<20))
	for {
		n, err := content.Read(buffer)
		names = slices.Compact(append(names, k.Redactor.Markers(stream.Write(string(buffer[:n])))...))
		if err != nil {
			break
		}
	}
	names = append(names, k.Redactor.Markers(stream.Flush())...)
	return slices.DeleteFunc(names, func(name string) bool { return k.Secrets[name] == "" })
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

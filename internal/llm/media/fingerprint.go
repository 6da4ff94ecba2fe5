package media

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
)

// Fingerprint returns what a stored transcript keeps in place of a file's data. No data stays none.
func Fingerprint(data []byte) []byte {
	if len(data) == 0 {
		return nil
	}
	sum := sha256.Sum256(data)
	return binary.BigEndian.AppendUint64(sum[:], uint64(len(data)))
}

// ReadFingerprint returns the file's SHA-256 in hexadecimal, and its size.
func ReadFingerprint(fingerprint []byte) (sum string, size int64) {
	if len(fingerprint) != sha256.Size+8 {
		return "", 0
	}
	return hex.EncodeToString(fingerprint[:sha256.Size]), int64(binary.BigEndian.Uint64(fingerprint[sha256.Size:]))
}

package snapshot

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"io"
	"os"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/redact"
)

// A sealed file is stored with a marker of the same length in the place of each secret. What
// the markers replaced lies in its entry: a nonce, and then a zstd frame under AES-GCM.
// The nonce is a keyed hash of that frame, so that equal files are equal entries.

const (
	// maxSealedBytes bounds the secrets of one file, with their places and names.
	maxSealedBytes = 16 << 20
	// maxLearnt bounds the former values of secrets that a restore teaches the redactor.
	maxLearnt = 200
)

// Sealer keeps secrets out of snapshots of format 1, and puts them back.
type Sealer struct {
	Redactor *redact.Redactor
	// Key returns 64 bytes, which must be the same for every run of a workspace.
	Key func() ([]byte, error)
	// SearchFor stands for the secrets' names. Files that were saved under other names are read again.
	SearchFor string
}

// Take is the function Take, but the files that hold a secret are sealed.
func (s *Sealer) Take(ctx context.Context, root *os.Root, selection Selection, base *Tree, spoolDir string) (*Capture, error) {
	unsearched := s.SearchFor != "" && base.SearchedFor != s.SearchFor
	if unsearched {
		base = Like(base.Manifest)
	}
	c, err := take(ctx, root, selection, base, &packer{dir: spoolDir, sealer: s})
	if err == nil && unsearched && slices.ContainsFunc(c.Entries, func(e Entry) bool {
		before := base.find(e.Path)
		return e.Sealed() && before != nil && !bytes.Equal(before.sealed, e.sealed)
	}) {
		// The secret lies in one of the base's packs, which the new snapshot must not keep alive.
		c.Close()
		base = Empty()
		c, err = take(ctx, root, selection, base, &packer{dir: spoolDir, sealer: s})
	}
	if err == nil && c.Manifest != base.Manifest {
		c.SearchedFor = s.SearchFor
	}
	return c, err
}

// Sealed reports whether a file is stored without the secrets that it held.
func (e *Entry) Sealed() bool { return len(e.sealed) > 0 }

// mask returns content without its secrets, and what seals them once it has been read.
func (s *Sealer) mask(content io.Reader, e *Entry) (masked io.Reader, seal func() error) {
	var spans []byte
	stream := s.Redactor.FixedStream(func(span redact.Span) {
		if len(spans) <= maxSealedBytes {
			spans = protowire.AppendString(protowire.AppendString(protowire.AppendVarint(spans, uint64(span.Offset)), span.Name), span.Text)
		}
	})
	return stream.Reader(content), func() error {
		if len(spans) == 0 {
			return nil
		} else if len(spans) > maxSealedBytes {
			return fault.New(fault.LimitExceeded, "%s holds over %d MiB of secrets, which cannot be sealed", e.Path, maxSealedBytes>>20).WithHint(smaller)
		}
		aead, nonceKey, err := s.cipher()
		if err != nil {
			return err
		}
		plain, mac := encoder().EncodeAll(spans, nil), hmac.New(sha256.New, nonceKey)
		mac.Write(plain)
		nonce := mac.Sum(nil)[:aead.NonceSize()]
		e.sealed = aead.Seal(slices.Clone(nonce), nonce, plain, nil)
		return nil
	}
}

func (s *Sealer) cipher() (aead cipher.AEAD, nonceKey []byte, err error) {
	key, err := s.Key()
	if err != nil {
		return nil, nil, err
	}
	block, err := aes.NewCipher(key[:32])
	if err == nil {
		aead, err = cipher.NewGCM(block)
	}
	return aead, key[32:], err
}

func (s *Sealer) open(e *Entry) (spans []redact.Span, err error) {
	aead, _, err := s.cipher()
	if err != nil {
		return nil, err
	}
	unreadable := fault.New(fault.StorageDamaged, "the secrets of %s were sealed with a key that this installation does not have", e.Path).
		WithHint("restore the secret store's keys/recording from a backup, or start afresh with `trestle workspace reset`")
	cut := aead.NonceSize()
	if len(e.sealed) < cut {
		return nil, unreadable
	}
	plain, err := aead.Open(nil, e.sealed[:cut], e.sealed[cut:], nil)
	if err == nil {
		plain, err = largeDecoder().DecodeAll(plain, nil)
	}
	for err == nil && len(plain) > 0 {
		offset, a := protowire.ConsumeVarint(plain)
		name, b := protowire.ConsumeString(plain[max(a, 0):])
		text, c := protowire.ConsumeString(plain[max(a, 0)+max(b, 0):])
		if min(a, b, c) < 0 || offset > uint64(e.Size) {
			return nil, unreadable
		}
		spans, plain = append(spans, redact.Span{Offset: int64(offset), Name: name, Text: text}), plain[a+b+c:]
	}
	if err != nil {
		return nil, unreadable
	}
	return spans, nil
}

// Unseal makes the sealed files of root's tree whole. The redactor learns what they
// hold, so that a secret stays sealed and masked once its value has been replaced.
func (s *Sealer) Unseal(t *Tree, root *os.Root) error {
	c := &cursor{root: root}
	defer c.close()
	w, seen, learnt := &writer{entries: t.Entries, stamps: t.stamps}, map[string]bool{}, 0
	for i := range t.Entries {
		e := &t.Entries[i]
		if !e.Sealed() {
			continue
		}
		spans, err := s.open(e)
		if err == nil {
			err = root.Chmod(e.Path, 0o600)
		}
		w.overwritten = map[string]bool{e.Path: true}
		for j := 0; j < len(spans) && err == nil; j++ {
			span := spans[j]
			if !seen[span.Text] && learnt < maxLearnt {
				if _, known := s.Redactor.Find(span.Text); !known {
					s.Redactor.Add(span.Name, span.Text)
					learnt++
				}
				seen[span.Text] = true
			}
			err = w.write(c, i, span.Offset, []byte(span.Text), j == len(spans)-1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

package secretstore

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/trestle-run/trestle/internal/platform/durable"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const fileFormat = 1

// envelope is the file: a JSON object of paths and values, sealed whole with
// AES-256-GCM, nonce first.
type envelope struct {
	Format int    `json:"format"`
	Sealed []byte `json:"sealed"`
}

// File is a Store that several processes may share. A write replaces the file
// atomically, so readers need no lock.
type File struct {
	path string
	aead cipher.AEAD
}

// OpenFile opens dir's secrets.enc. key is 64 hex digits; if it is empty, the
// one in dir's secrets.key is used, and made on first use.
func OpenFile(ctx context.Context, dir, key string) (*File, error) {
	f := &File{path: filepath.Join(dir, "secrets.enc")}
	if key == "" {
		err := f.locked(ctx, func() (err error) {
			key, err = f.storedKey(filepath.Join(dir, "secrets.key"))
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	raw, err := hex.DecodeString(strings.TrimSpace(key))
	if err != nil || len(raw) != 32 {
		return nil, fault.New(fault.Validation, "the key of %s is not 64 hex digits", f.path).
			WithHint("check TRESTLE_SECRETS_KEY, or secrets.key beside it; `openssl rand -hex 32` makes a new one")
	}
	block, err := aes.NewCipher(raw)
	if err != nil {
		return nil, err
	}
	if f.aead, err = cipher.NewGCMWithRandomNonce(block); err != nil {
		return nil, err
	}
	_, err = f.read()
	return f, err
}

func (f *File) storedKey(keyFile string) (string, error) {
	stored, err := readCredential(keyFile)
	if !errors.Is(err, fs.ErrNotExist) {
		return stored, err
	}
	if _, err := os.Stat(f.path); err == nil {
		return "", fault.New(fault.Validation, "%s has no key", f.path).
			WithHint("restore %s or set TRESTLE_SECRETS_KEY; deleting the file starts again without its secrets", keyFile)
	}
	raw := make([]byte, 32)
	_, _ = rand.Read(raw) // Never fails.
	key := hex.EncodeToString(raw)
	return key, durable.WriteFile(keyFile, []byte(key+"\n"))
}

// readCredential reads a file that holds one key.
func readCredential(file string) (string, error) {
	raw, err := os.ReadFile(file)
	return strings.TrimSpace(string(raw)), err
}

// Get implements Store.
func (f *File) Get(_ context.Context, path string) (string, bool, error) {
	values, err := f.read()
	value, found := values[path]
	return value, found, err
}

// Put implements Store.
func (f *File) Put(ctx context.Context, path, value string) error {
	return f.update(ctx, func(values map[string]string) { values[path] = value })
}

// Ensure implements Store.
func (f *File) Ensure(ctx context.Context, path, value string) (string, error) {
	if stored, found, err := f.Get(ctx, path); found || err != nil {
		return stored, err
	}
	err := f.update(ctx, func(values map[string]string) {
		if stored, found := values[path]; found {
			value = stored
		}
		values[path] = value
	})
	return value, err
}

// Delete implements Store.
func (f *File) Delete(ctx context.Context, path string) error {
	return f.update(ctx, func(values map[string]string) { delete(values, path) })
}

func (f *File) read() (map[string]string, error) {
	values := map[string]string{}
	raw, err := os.ReadFile(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return values, nil
	} else if err != nil {
		return nil, err
	}
	var stored envelope
	if err := json.Unmarshal(raw, &stored); err != nil {
		return nil, fault.New(fault.Internal, "%s is damaged: %v", f.path, err).WithHint("restore it from a backup")
	}
	if stored.Format != fileFormat {
		return nil, fault.New(fault.Unsupported, "%s has format %d, and this Trestle reads format %d", f.path, stored.Format, fileFormat).
			WithHint("upgrade Trestle")
	}
	plain, err := f.aead.Open(nil, nil, stored.Sealed, nil)
	if err != nil {
		return nil, fault.New(fault.Internal, "%s does not open with this key", f.path).
			WithHint("use the key that it was written with (secrets.key or TRESTLE_SECRETS_KEY), or restore both from a backup")
	}
	return values, json.Unmarshal(plain, &values)
}

func (f *File) update(ctx context.Context, change func(map[string]string)) error {
	return f.locked(ctx, func() error {
		values, err := f.read()
		if err != nil {
			return err
		}
		change(values)
		plain, err := json.Marshal(values)
		if err != nil {
			return err
		}
		raw, err := json.Marshal(envelope{Format: fileFormat, Sealed: f.aead.Seal(nil, nil, plain, nil)})
		if err != nil {
			return err
		}
		return durable.WriteFile(f.path, raw)
	})
}

func (f *File) locked(ctx context.Context, fn func() error) error {
	lock := flock.New(f.path + ".lock")
	if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); err != nil {
		return fmt.Errorf("locking %s: %w", f.path, err)
	}
	defer lock.Close()
	return fn()
}

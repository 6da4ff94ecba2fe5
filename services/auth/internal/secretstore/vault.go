package secretstore

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"time"

	vault "github.com/hashicorp/vault/api"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const vaultTimeout = 10 * time.Second

// Vault is a Store in a KV version 2 engine.
type Vault struct {
	session       *session
	kv            *vault.KVv2
	mount, prefix string
	transit       string
}

// Get implements Store.
func (v *Vault) Get(ctx context.Context, at string) (value string, found bool, err error) {
	err = v.call(ctx, func() error {
		ctx, cancel := context.WithTimeout(ctx, vaultTimeout)
		defer cancel()
		// Not kv.Get, to which a missing engine is a missing secret.
		resp, err := v.session.client.Logical().ReadRawWithContext(ctx, path.Join(v.mount, "data", v.prefix, at))
		if resp != nil {
			defer resp.Body.Close()
		}
		if e, ok := errors.AsType[*vault.ResponseError](err); ok && e.StatusCode == http.StatusNotFound && len(e.Errors) == 0 {
			return nil
		} else if err != nil {
			return err
		}
		var secret struct {
			Data struct{ Data struct{ Value string } }
		}
		err = resp.DecodeJSON(&secret)
		value, found = secret.Data.Data.Value, err == nil
		return err
	})
	return value, found, err
}

// Put implements Store.
func (v *Vault) Put(ctx context.Context, at, value string) error { return v.put(ctx, at, value) }

func (v *Vault) put(ctx context.Context, at, value string, options ...vault.KVOption) error {
	return v.call(ctx, func() error {
		_, err := v.kv.Put(ctx, path.Join(v.prefix, at), map[string]any{"value": value}, options...)
		return err
	})
}

// Ensure implements Store.
func (v *Vault) Ensure(ctx context.Context, at, value string) (string, error) {
	if stored, found, err := v.Get(ctx, at); found || err != nil {
		return stored, err
	}
	putErr := v.put(ctx, at, value, vault.WithCheckAndSet(0))
	if putErr == nil {
		return value, nil
	}
	if stored, found, _ := v.Get(ctx, at); found { // Another replica won.
		return stored, nil
	}
	return "", putErr
}

// Delete implements Store.
func (v *Vault) Delete(ctx context.Context, at string) error {
	return v.call(ctx, func() error { return v.kv.DeleteMetadata(ctx, path.Join(v.prefix, at)) })
}

// Close stops renewing the token.
func (v *Vault) Close() { v.session.close() }

var errVault = fault.New(fault.Unavailable, "the secret store is unavailable").
	WithHint("try again; the auth service's log has the cause")

// call logs in again once if the token is refused. Every failure counts as an
// outage, a wrong policy too: runs then wait for the operator and do not fail.
func (v *Vault) call(ctx context.Context, fn func() error) error {
	token, err := v.session.ensure(ctx, "")
	if err == nil {
		err = fn()
	}
	if refused, ok := errors.AsType[*vault.ResponseError](err); ok && refused.StatusCode == http.StatusForbidden && token != "" {
		if _, err = v.session.ensure(ctx, token); err == nil {
			err = fn()
		}
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errVault, err)
	}
	return nil
}

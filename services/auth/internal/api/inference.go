package api

import (
	"context"
	"path"
	"strings"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/llm/inference"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/auth/internal/values"
)

const maxProviders = 100

// provider is a provider's row. Each key is named by an ID of its own, so one
// that is read after its row cannot be a later key, meant for another address.
type provider struct {
	*authv1.Provider
	org, keyID string
}

func (p provider) keyPath() string { return path.Join("providers", p.org, p.keyID) }

const selectProviders = `SELECT org_id, key_id, name, source, base_url, region, api_version, model, context_window, is_default, updated_at, workspace_id
	FROM auth_providers WHERE org_id = $1 `

func scanProvider(scan database.Scan) (provider, error) {
	p := provider{Provider: &authv1.Provider{}}
	var updated int64
	err := scan(&p.org, &p.keyID, &p.Name, &p.Source, &p.BaseUrl, &p.Region, &p.ApiVersion, &p.Model, &p.ContextWindow, &p.IsDefault, &updated, &p.WorkspaceId)
	p.HasKey, p.UpdateTime = p.keyID != "", database.Timestamp(updated)
	return p, err
}

// findProvider takes an empty name for the default.
func findProvider(ctx context.Context, q database.Querier, org, name string) (provider, error) {
	p, err := scanProvider(q.Row(ctx, selectProviders+`AND (name = $2 OR $2 = '' AND is_default)`, org, name))
	return p, database.OrMissing(err, fault.New(fault.NotFound, "the org has no provider %q", name).WithHint("`trestle inference` lists them"))
}

// keyOwner groups all the keys that a provider has had.
func (p provider) keyOwner() string { return path.Join("providers", p.org, "named", p.GetName()) }

func (s *Server) retireKey(ctx context.Context, tx database.Querier, p provider) error {
	if p.keyID == "" {
		return nil
	}
	return s.secrets.Retire(ctx, tx, p.keyPath(), p.keyOwner())
}

// removeKey deletes a provider's key, and its earlier ones.
func (s *Server) removeKey(ctx context.Context, tx database.Querier, p provider) error {
	if err := s.retireKey(ctx, tx, p); err != nil {
		return err
	}
	return s.secrets.Purge(ctx, tx, p.keyOwner())
}

func makeDefault(ctx context.Context, tx database.Querier, org string, p *authv1.Provider) error {
	if p != nil && p.GetModel() == "" {
		return fault.New(fault.Validation, "the default provider needs a model, and %s has none", p.GetName()).WithHint("add it with --model")
	}
	return setDefault(ctx, tx, org, p.GetName(), "")
}

// SetProvider implements InferenceService.
func (s *Server) SetProvider(ctx context.Context, req *authv1.SetProviderRequest) (*authv1.SetProviderResponse, error) {
	wanted, key := req.GetProvider(), strings.TrimSpace(req.GetApiKey())
	if key != "" && req.GetRemoveKey() {
		return nil, fault.New(fault.Validation, "the request both gives a key and removes it").WithHint("give api_key or remove_key")
	}
	resp := &authv1.SetProviderResponse{}
	set := func(newKey values.Staged) error {
		return s.change(ctx, "provider.set", wanted.GetName(), func(tx database.Querier, org string) error {
			old, err := findProvider(ctx, tx, org, wanted.GetName())
			if err != nil && !fault.Is(err, fault.NotFound) {
				return err
			}
			next := provider{Provider: wanted, org: org}
			keepsKey := key == "" && !req.GetRemoveKey() && old.keyID != ""
			if keepsKey {
				err = checkKeptKey(old.Provider, wanted)
			} else {
				err = inference.Check(wanted, key)
			}
			if err != nil {
				return err
			}
			switch {
			case keepsKey:
				next.keyID = old.keyID
			case key != "":
				err = s.retireKey(ctx, tx, old)
			default:
				err = s.removeKey(ctx, tx, old)
			}
			if err != nil {
				return err
			}
			if key != "" {
				next.keyID = rpc.NewID()
				if err := s.secrets.Set(ctx, tx, next.keyPath(), newKey); err != nil {
					return err
				}
			}
			resp.Provider, err = next.save(ctx, tx, wanted.GetIsDefault() || old.GetIsDefault())
			return err
		})
	}
	if key != "" {
		return resp, s.withValue(ctx, key, set)
	}
	defer s.sweep(ctx)
	return resp, set(values.Staged{})
}

// checkKeptKey checks new settings for a stored key. Whoever can change a
// provider cannot read its key, and so must not be able to send it elsewhere.
// The whole URL counts, since a shared host may give each customer a path.
func checkKeptKey(old, wanted *authv1.Provider) error {
	if err := inference.Check(wanted, "the stored key"); err != nil {
		return err
	}
	sameURL := strings.TrimRight(old.GetBaseUrl(), "/") == strings.TrimRight(wanted.GetBaseUrl(), "/")
	if sameURL && old.GetSource() == wanted.GetSource() && old.GetRegion() == wanted.GetRegion() {
		return nil
	}
	return fault.New(fault.Validation, "the stored key of %s was given for another source, base URL or region", old.GetName()).
		WithHint("give the key again, or remove it if the new address needs none")
}

// save creates or replaces p's row, and returns the provider as stored.
func (p provider) save(ctx context.Context, tx database.Querier, isDefault bool) (*authv1.Provider, error) {
	err := checkRoom(ctx, tx, maxProviders, "providers",
		`SELECT count(*) FROM auth_providers WHERE org_id = $1 AND name <> $2`, p.org, p.GetName())
	if err != nil {
		return nil, err
	}
	err = tx.Exec(ctx, `
		INSERT INTO auth_providers (org_id, name, key_id, source, base_url, region, api_version, model, context_window, is_default, updated_at, workspace_id)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, FALSE, $10, $11)
		ON CONFLICT (org_id, name) DO UPDATE
		SET key_id = $3, source = $4, base_url = $5, region = $6, api_version = $7, model = $8, context_window = $9, updated_at = $10, workspace_id = $11`,
		p.org, p.GetName(), p.keyID, p.GetSource(), p.GetBaseUrl(), p.GetRegion(), p.GetApiVersion(), p.GetModel(),
		int64(p.GetContextWindow()), time.Now().UnixMicro(), p.GetWorkspaceId())
	if err != nil {
		return nil, err
	}
	if isDefault {
		if err := makeDefault(ctx, tx, p.org, p.Provider); err != nil {
			return nil, err
		}
	}
	stored, err := findProvider(ctx, tx, p.org, p.GetName())
	return stored.Provider, err
}

// ListProviders implements InferenceService.
func (s *Server) ListProviders(ctx context.Context, _ *authv1.ListProvidersRequest) (*authv1.ListProvidersResponse, error) {
	all, err := database.List(ctx, s.db.Querier, scanProvider, selectProviders+`ORDER BY name`, access.From(ctx).GetOrgId())
	resp := &authv1.ListProvidersResponse{}
	for _, p := range all {
		resp.Providers = append(resp.Providers, p.Provider)
	}
	return resp, err
}

// SetDefaultProvider implements InferenceService.
func (s *Server) SetDefaultProvider(ctx context.Context, req *authv1.SetDefaultProviderRequest) (*authv1.SetDefaultProviderResponse, error) {
	return &authv1.SetDefaultProviderResponse{}, s.change(ctx, "provider.default", req.GetName(), func(tx database.Querier, org string) (err error) {
		var p provider
		if req.GetName() != "" {
			if p, err = findProvider(ctx, tx, org, req.GetName()); err != nil {
				return err
			}
		}
		return makeDefault(ctx, tx, org, p.Provider)
	})
}

// DeleteProvider implements InferenceService.
func (s *Server) DeleteProvider(ctx context.Context, req *authv1.DeleteProviderRequest) (*authv1.DeleteProviderResponse, error) {
	defer s.sweep(ctx)
	return &authv1.DeleteProviderResponse{}, s.change(ctx, "provider.delete", req.GetName(), func(tx database.Querier, org string) error {
		p, err := findProvider(ctx, tx, org, req.GetName())
		if err != nil {
			return err
		}
		if err := checkUnrouted(ctx, tx, org, req.GetName()); err != nil {
			return err
		}
		if err := deleteLimit(ctx, tx, org, req.GetName()); err != nil {
			return err
		}
		if err := tx.Exec(ctx, `DELETE FROM auth_providers WHERE org_id = $1 AND name = $2`, org, req.GetName()); err != nil {
			return err
		}
		return s.removeKey(ctx, tx, p)
	})
}

// ResolveProvider implements InferenceService.
func (s *Server) ResolveProvider(ctx context.Context, req *authv1.ResolveProviderRequest) (resp *authv1.ResolveProviderResponse, err error) {
	resp = &authv1.ResolveProviderResponse{}
	if req.GetName() == "" {
		resp.Route, err = findRoute(ctx, s.db.Querier, req.GetOrgId(), req.GetRoute())
		if err != nil || resp.GetRoute() != nil || req.GetRoute() != "" {
			return resp, err
		}
	}
	if resp.Limits, err = listLimits(ctx, s.db.Querier, req.GetOrgId()); err != nil {
		return nil, err
	}
	p, err := findProvider(ctx, s.db.Querier, req.GetOrgId(), req.GetName())
	if fault.Is(err, fault.NotFound) {
		return resp, nil
	}
	if resp.Provider = p.Provider; err == nil && p.keyID != "" {
		resp.ApiKey, err = s.readKey(ctx, p, req.GetRunId())
	}
	return resp, err
}

func (s *Server) readKey(ctx context.Context, p provider, run string) (string, error) {
	if err := s.db.Tx(ctx, func(tx database.Querier) error {
		return audit(ctx, tx, p.org, "run:"+run, "provider.read", p.GetName())
	}); err != nil {
		return "", err
	}
	key, found, err := s.secrets.Get(ctx, p.keyPath())
	if err != nil || found {
		return key, err
	}
	if now, _ := findProvider(ctx, s.db.Querier, p.org, p.GetName()); now.keyID != p.keyID {
		return "", fault.New(fault.Unavailable, "the provider %s has just changed", p.GetName())
	}
	return "", fault.New(fault.ProviderError, "the key of the provider %s is missing from the secret store", p.GetName()).
		WithHint("give it again with `trestle inference add`")
}

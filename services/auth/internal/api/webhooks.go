package api

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"
	"time"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/auth/internal/values"
	"github.com/trestle-run/trestle/services/auth/internal/webhook"
)

const maxWebhooks = 1000

// endpoint is a webhook's row. Its secret is named by an ID that no later endpoint has.
type endpoint struct {
	*authv1.Webhook
	org, id string
}

func (e endpoint) secretPath() string { return path.Join("webhooks", e.org, e.id) }

const selectEndpoint = `SELECT w.org_id, w.id, o.name, w.name, w.preset, w.header, w.description, w.created_at
	FROM auth_webhooks w JOIN auth_orgs o ON o.id = w.org_id WHERE `

func scanEndpoint(scan database.Scan) (endpoint, error) {
	e := endpoint{Webhook: &authv1.Webhook{}}
	var orgName string
	var created int64
	err := scan(&e.org, &e.id, &orgName, &e.Name, &e.Preset, &e.Header, &e.Description, &created)
	if orgName == "default" {
		orgName = ""
	}
	e.Path, e.CreateTime = path.Join("/hooks", orgName, e.GetName()), database.Timestamp(created)
	return e, err
}

func findEndpoint(ctx context.Context, q database.Querier, org, name string) (endpoint, error) {
	e, err := scanEndpoint(q.Row(ctx, selectEndpoint+`w.org_id = $1 AND w.name = $2`, org, name))
	return e, database.OrMissing(err, fault.New(fault.NotFound, "there is no webhook %q", name).WithHint("`trestle webhooks` lists them"))
}

// senderMakesSecret lists the presets whose sender cannot adopt a secret of ours.
var senderMakesSecret = []authv1.Preset{
	authv1.Preset_PRESET_STRIPE, authv1.Preset_PRESET_SLACK, authv1.Preset_PRESET_LINEAR,
	authv1.Preset_PRESET_SENTRY, authv1.Preset_PRESET_PAGERDUTY, authv1.Preset_PRESET_STANDARD_WEBHOOKS,
}

func secretFor(preset authv1.Preset, given string) (string, error) {
	if given != "" && strings.TrimSpace(given) == "" {
		return "", fault.New(fault.Validation, "the secret is only spaces").WithHint("copy it whole from the sender")
	}
	secret := cmp.Or(strings.TrimSpace(given), webhook.NewSecret())
	if _, err := webhook.StandardKey(secret); err != nil && preset == authv1.Preset_PRESET_STANDARD_WEBHOOKS {
		return "", fault.New(fault.Validation, `a Standard Webhooks secret is "whsec_" and base64`).WithHint("copy it whole from the sender")
	}
	return secret, nil
}

// CreateWebhook implements WebhookService.
func (s *Server) CreateWebhook(ctx context.Context, req *authv1.CreateWebhookRequest) (*authv1.CreateWebhookResponse, error) {
	preset := cmp.Or(req.GetPreset(), authv1.Preset_PRESET_TOKEN)
	if (preset == authv1.Preset_PRESET_CUSTOM_HEADER) != (req.GetHeader() != "") {
		return nil, fault.New(fault.Validation, "a header goes with the preset custom_header, and with no other").WithHint("give both or neither")
	}
	secret, err := secretFor(preset, req.GetSecret())
	if err != nil {
		return nil, err
	}
	var stored endpoint
	err = s.withValue(ctx, secret, func(value values.Staged) error {
		return s.change(ctx, "webhook.create", req.GetName(), func(tx database.Querier, org string) error {
			if err := checkRoom(ctx, tx, maxWebhooks, "webhooks", `SELECT count(*) FROM auth_webhooks WHERE org_id = $1`, org); err != nil {
				return err
			}
			added, err := tx.ExecCount(ctx, `INSERT INTO auth_webhooks (org_id, name, id, preset, header, description, created_at)
				VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING`,
				org, req.GetName(), rpc.NewID(), int32(preset), strings.ToLower(req.GetHeader()), req.GetDescription(), time.Now().UnixMicro())
			if err != nil {
				return err
			}
			if added == 0 {
				return fault.New(fault.Conflict, "the webhook %q exists already", req.GetName()).
					WithHint("`trestle webhooks rotate %s` gives it a new secret", req.GetName())
			}
			if stored, err = findEndpoint(ctx, tx, org, req.GetName()); err != nil {
				return err
			}
			return s.secrets.Set(ctx, tx, stored.secretPath(), value)
		})
	})
	return &authv1.CreateWebhookResponse{Webhook: stored.Webhook, Secret: secret}, err
}

// ListWebhooks implements WebhookService.
func (s *Server) ListWebhooks(ctx context.Context, _ *authv1.ListWebhooksRequest) (*authv1.ListWebhooksResponse, error) {
	all, err := database.List(ctx, s.db.Querier, scanEndpoint, selectEndpoint+`w.org_id = $1 ORDER BY w.name`, access.From(ctx).GetOrgId())
	resp := &authv1.ListWebhooksResponse{}
	for _, e := range all {
		resp.Webhooks = append(resp.Webhooks, e.Webhook)
	}
	return resp, err
}

// CheckWebhook implements WebhookService.
func (s *Server) CheckWebhook(ctx context.Context, req *authv1.CheckWebhookRequest) (*authv1.CheckWebhookResponse, error) {
	_, err := findEndpoint(ctx, s.db.Querier, req.GetOrgId(), req.GetName())
	return &authv1.CheckWebhookResponse{}, err
}

// RotateWebhook implements WebhookService.
func (s *Server) RotateWebhook(ctx context.Context, req *authv1.RotateWebhookRequest) (*authv1.RotateWebhookResponse, error) {
	e, err := findEndpoint(ctx, s.db.Querier, access.From(ctx).GetOrgId(), req.GetName())
	if err != nil {
		return nil, err
	}
	if req.GetSecret() == "" && slices.Contains(senderMakesSecret, e.GetPreset()) {
		return nil, fault.New(fault.Validation, "the sender of %q makes its own secret, and none was given", req.GetName()).
			WithHint("copy the new one from the sender, and give it in the dashboard or with `trestle webhooks rotate %s --secret -`", req.GetName())
	}
	secret, err := secretFor(e.GetPreset(), req.GetSecret())
	if err != nil {
		return nil, err
	}
	return &authv1.RotateWebhookResponse{Secret: secret}, s.withValue(ctx, secret, func(value values.Staged) error {
		return s.change(ctx, "webhook.rotate", req.GetName(), func(tx database.Querier, org string) error {
			current, err := findEndpoint(ctx, tx, org, req.GetName())
			if err != nil {
				return err
			}
			if current.id != e.id {
				return fault.New(fault.Conflict, "the webhook %q has just been made anew", req.GetName()).
					WithHint("rotate it again if it still needs a new secret")
			}
			return s.secrets.Set(ctx, tx, e.secretPath(), value)
		})
	})
}

// DeleteWebhook implements WebhookService.
func (s *Server) DeleteWebhook(ctx context.Context, req *authv1.DeleteWebhookRequest) (*authv1.DeleteWebhookResponse, error) {
	defer s.sweep(ctx)
	err := s.change(ctx, "webhook.delete", req.GetName(), func(tx database.Querier, org string) error {
		e, err := findEndpoint(ctx, tx, org, req.GetName())
		if err != nil {
			return err
		}
		if err := tx.Exec(ctx, `DELETE FROM auth_webhooks WHERE org_id = $1 AND name = $2`, org, req.GetName()); err != nil {
			return err
		}
		return s.secrets.Remove(ctx, tx, e.secretPath())
	})
	if err == nil {
		// A leaked endpoint must go even while the runner is away, and its deliveries expire by themselves.
		_, _ = s.Workflows.ForgetDeliveries(ctx, &runnerv1.ForgetDeliveriesRequest{OrgId: access.From(ctx).GetOrgId(), Webhook: req.GetName()})
	}
	return &authv1.DeleteWebhookResponse{}, err
}

var errNotGenuine = fault.New(fault.Unauthorized, "the delivery could not be verified").WithHint("check the endpoint's path, preset and secret")

// verifier finds an endpoint by the names in its path, and returns its org's ID too.
func (s *Server) verifier(ctx context.Context, orgName, name string) (webhook.Endpoint, string, error) {
	e, err := scanEndpoint(s.db.Row(ctx, selectEndpoint+`o.name = $1 AND w.name = $2`, orgName, name))
	if err != nil {
		return webhook.Endpoint{}, "", database.OrMissing(err, errNotGenuine)
	}
	secret, _, err := s.secrets.Get(ctx, e.secretPath())
	return webhook.Endpoint{Preset: e.GetPreset(), Header: e.GetHeader(), Secret: secret}, e.org, err
}

// ScreenDelivery implements WebhookService.
func (s *Server) ScreenDelivery(ctx context.Context, req *authv1.ScreenDeliveryRequest) (*authv1.ScreenDeliveryResponse, error) {
	e, _, err := s.verifier(ctx, req.GetOrg(), req.GetName())
	if err != nil {
		return nil, err
	}
	if !e.Screen(req.GetHeaders(), time.Now()) {
		return nil, errNotGenuine
	}
	return &authv1.ScreenDeliveryResponse{Preset: e.Preset}, nil
}

// VerifyDelivery implements WebhookService.
func (s *Server) VerifyDelivery(ctx context.Context, req *authv1.VerifyDeliveryRequest) (*authv1.VerifyDeliveryResponse, error) {
	e, org, err := s.verifier(ctx, req.GetOrg(), req.GetName())
	if err != nil {
		return nil, err
	}
	verified := e.Verify(req.GetHeaders(), req.GetBody(), time.Now())
	if verified == nil {
		return nil, errNotGenuine
	}
	verified.OrgId = org
	return verified, nil
}

func (s *Server) notificationKey(ctx context.Context, org string) (string, error) {
	return s.secrets.Backend.Ensure(ctx, path.Join("webhooks", org, "signing"), webhook.NewSecret())
}

// GetSigningKey implements WebhookService.
func (s *Server) GetSigningKey(ctx context.Context, _ *authv1.GetSigningKeyRequest) (*authv1.GetSigningKeyResponse, error) {
	if err := s.change(ctx, "signing_key.read", "", func(database.Querier, string) error { return nil }); err != nil {
		return nil, err
	}
	key, err := s.notificationKey(ctx, access.From(ctx).GetOrgId())
	return &authv1.GetSigningKeyResponse{Key: key}, err
}

// SignNotification implements WebhookService.
func (s *Server) SignNotification(ctx context.Context, req *authv1.SignNotificationRequest) (*authv1.SignNotificationResponse, error) {
	key, err := s.notificationKey(ctx, req.GetOrgId())
	if err != nil {
		return nil, err
	}
	headers, err := webhook.Sign(key, req.GetId(), req.GetBody(), time.Now())
	return &authv1.SignNotificationResponse{Headers: headers}, err
}

package api

import (
	"context"
	"path"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/auth/internal/values"
	"github.com/trestle-run/trestle/services/auth/internal/webhook"
)

// channelPath names all of a channel's settings, so that a password is never read beside another server's address.
func channelPath(org, name string) string { return path.Join("channels", org, name) }

const selectChannel = `SELECT o.name, c.name, c.server, c.sender, c.username, c.updated_at
	FROM auth_channels c JOIN auth_orgs o ON o.id = c.org_id WHERE c.org_id = $1 `

func scanChannel(scan database.Scan) (*authv1.Channel, error) {
	c := &authv1.Channel{}
	var orgName string
	var updated int64
	err := scan(&orgName, &c.Name, &c.Server, &c.From, &c.Username, &updated)
	if orgName == "default" {
		orgName = ""
	}
	if c.GetName() == descriptor.Slack {
		c.RequestPath = path.Join("/slack/actions", orgName)
	}
	c.UpdateTime = database.Timestamp(updated)
	return c, err
}

// SetChannel implements NotificationService.
func (s *Server) SetChannel(ctx context.Context, req *authv1.SetChannelRequest) (*authv1.SetChannelResponse, error) {
	name, err := tidyChannel(req)
	if err != nil {
		return nil, err
	}
	settings, err := protojson.Marshal(req)
	if err != nil {
		return nil, err
	}
	resp, email := &authv1.SetChannelResponse{}, req.GetEmail()
	return resp, s.withValue(ctx, string(settings), func(value values.Staged) error {
		return s.change(ctx, "channel.set", name, func(tx database.Querier, org string) error {
			err := tx.Exec(ctx, `INSERT INTO auth_channels (org_id, name, server, sender, username, updated_at) VALUES ($1, $2, $3, $4, $5, $6)
				ON CONFLICT (org_id, name) DO UPDATE SET server = $3, sender = $4, username = $5, updated_at = $6`,
				org, name, email.GetServer(), email.GetFrom(), email.GetUsername(), time.Now().UnixMicro())
			if err != nil {
				return err
			}
			if resp.Channel, err = scanChannel(tx.Row(ctx, selectChannel+`AND c.name = $2`, org, name)); err != nil {
				return err
			}
			return s.secrets.Set(ctx, tx, channelPath(org, name), value)
		})
	})
}

// ListChannels implements NotificationService.
func (s *Server) ListChannels(ctx context.Context, _ *authv1.ListChannelsRequest) (*authv1.ListChannelsResponse, error) {
	all, err := database.List(ctx, s.db.Querier, scanChannel, selectChannel+`ORDER BY c.name`, access.From(ctx).GetOrgId())
	return &authv1.ListChannelsResponse{Channels: all}, err
}

// DeleteChannel implements NotificationService.
func (s *Server) DeleteChannel(ctx context.Context, req *authv1.DeleteChannelRequest) (*authv1.DeleteChannelResponse, error) {
	defer s.sweep(ctx)
	return &authv1.DeleteChannelResponse{}, s.change(ctx, "channel.delete", req.GetName(), func(tx database.Querier, org string) error {
		deleted, err := tx.ExecCount(ctx, `DELETE FROM auth_channels WHERE org_id = $1 AND name = $2`, org, req.GetName())
		if err != nil {
			return err
		}
		if deleted == 0 {
			return fault.New(fault.NotFound, "the channel %s is not set up", req.GetName()).WithHint("`trestle notifications` lists those that are")
		}
		return s.secrets.Remove(ctx, tx, channelPath(org, req.GetName()))
	})
}

func errNoChannel(name string) error {
	return fault.New(fault.SecretMissing, "the channel %s is not set up", name).WithHint("an admin sets it up with `trestle notifications set %s`", name)
}

func (s *Server) channelSettings(ctx context.Context, org, name string) (*authv1.SetChannelRequest, error) {
	stored, found, err := s.secrets.Get(ctx, channelPath(org, name))
	if err != nil {
		return nil, err
	}
	if !found {
		return nil, errNoChannel(name)
	}
	settings := &authv1.SetChannelRequest{}
	if (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(stored), settings) != nil { // Its error would quote the value.
		return nil, fault.New(fault.StorageDamaged, "the settings of the channel %s cannot be read", name).WithHint("set it up again")
	}
	return settings, nil
}

// OpenChannel implements NotificationService.
func (s *Server) OpenChannel(ctx context.Context, req *authv1.OpenChannelRequest) (*authv1.OpenChannelResponse, error) {
	org, name := req.GetOrgId(), req.GetName()
	err := s.db.Tx(ctx, func(tx database.Querier) error {
		if _, err := scanChannel(tx.Row(ctx, selectChannel+`AND c.name = $2`, org, name)); err != nil {
			return database.OrMissing(err, errNoChannel(name))
		}
		return audit(ctx, tx, org, req.GetActor(), "channel.use", name)
	})
	if err != nil {
		return nil, err
	}
	settings, err := s.channelSettings(ctx, org, name)
	if err != nil {
		return nil, err
	}
	if slack := settings.GetSlack(); slack != nil {
		slack.SigningSecret = ""
	}
	return &authv1.OpenChannelResponse{Slack: settings.GetSlack(), Email: settings.GetEmail()}, nil
}

var errNotFromSlack = fault.New(fault.Unauthorized, "the request could not be verified").
	WithHint("check the Slack app's request URL and signing secret")

// VerifySlackRequest implements NotificationService.
func (s *Server) VerifySlackRequest(ctx context.Context, req *authv1.VerifySlackRequestRequest) (*authv1.VerifySlackRequestResponse, error) {
	org, err := database.Column[string](s.db.Row(ctx,
		`SELECT o.id FROM auth_channels c JOIN auth_orgs o ON o.id = c.org_id WHERE o.name = $1 AND c.name = $2`, req.GetOrg(), descriptor.Slack))
	if err != nil {
		return nil, database.OrMissing(err, errNotFromSlack)
	}
	settings, err := s.channelSettings(ctx, org, descriptor.Slack)
	if err != nil {
		return nil, err
	}
	app := webhook.Endpoint{Preset: authv1.Preset_PRESET_SLACK, Secret: settings.GetSlack().GetSigningSecret()}
	headers := map[string]string{"x-slack-request-timestamp": req.GetTimestamp(), "x-slack-signature": req.GetSignature()}
	if app.Verify(headers, req.GetBody(), time.Now()) == nil {
		return nil, errNotFromSlack
	}
	return &authv1.VerifySlackRequestResponse{OrgId: org}, nil
}

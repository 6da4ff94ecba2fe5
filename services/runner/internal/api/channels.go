package api

import (
	"context"
	"strconv"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/services/runner/internal/notify"
	"github.com/trestle-run/trestle/services/runner/internal/store"
)

// TestChannel implements ChannelService.
func (s *Server) TestChannel(ctx context.Context, req *runnerv1.TestChannelRequest) (*runnerv1.TestChannelResponse, error) {
	err := descriptor.CheckTarget(req.GetChannel(), req.GetTarget())
	if err != nil {
		return nil, fault.New(fault.Validation, "the target %v", err)
	}
	account := notify.Account{OrgID: org(ctx), Actor: access.From(ctx).Actor()}
	m := notify.Message{ID: rpc.NewID(), Subject: "A test from Trestle", Text: "This is a test. Trestle's notifications can reach you here.", Link: s.PublicURL}
	if req.GetChannel() == descriptor.Slack {
		_, _, err = s.Sender.PostSlack(ctx, account, descriptor.SlackChannel(req.GetTarget()), m)
	} else {
		to, _ := descriptor.Recipients(req.GetTarget()) // Checked above.
		err = s.Sender.Email(ctx, account, to, m)
	}
	if err != nil {
		return nil, fault.New(fault.Validation, "the test failed: %s", notify.Reason(err))
	}
	return &runnerv1.TestChannelResponse{}, nil
}

// ReceiveSlackAction implements ChannelService.
func (s *Server) ReceiveSlackAction(ctx context.Context, req *runnerv1.ReceiveSlackActionRequest) (*runnerv1.ReceiveSlackActionResponse, error) {
	verified, err := authv1.NewNotificationServiceClient(s.Auth).VerifySlackRequest(ctx, &authv1.VerifySlackRequestRequest{
		Org: req.GetOrg(), Timestamp: req.GetTimestamp(), Signature: req.GetSignature(), Body: req.GetBody(),
	})
	if err != nil {
		return nil, err
	}
	click, ours := notify.ReadClick(req.GetBody())
	if !ours { // Such as Slack's check of the certificate.
		return &runnerv1.ReceiveSlackActionResponse{}, nil
	}
	sentAt, _ := strconv.ParseInt(req.GetTimestamp(), 10, 64) // It has been verified.
	return &runnerv1.ReceiveSlackActionResponse{}, s.Store.AddSlackClick(ctx, verified.GetOrgId(), click.RunID, store.SlackClick{
		GateID: click.GateID, Option: click.Option, User: click.User, Channel: click.Channel, SentAt: sentAt,
	})
}

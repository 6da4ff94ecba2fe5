package gateway

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	maxSlackBytes = 1 << 20
	// slackTimeout is under the three seconds after which Slack tells the user that a click has failed.
	slackTimeout = 2500 * time.Millisecond
)

var errSlackTooLarge = fault.New(fault.LimitExceeded, "the body is over 1 MiB")

// slackActions hands the clicks on a Slack message's buttons to the runner, byte for byte.
type slackActions struct {
	channels runnerv1.ChannelServiceClient
	door     *door
	bodies   *hookBodies
}

func (s slackActions) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := s.receive(w, r); err != nil {
		r.Header.Set("Content-Type", "application/json") // So that a form is refused in JSON too.
		refuse(w, r, err)
	}
}

func (s slackActions) receive(w http.ResponseWriter, r *http.Request) error {
	org := cmp.Or(r.PathValue("org"), "default")
	if !hookName.MatchString(org) {
		return fault.New(fault.NotFound, "that is not the path of a Slack app").WithHint("`trestle notifications` shows it")
	}
	if !s.door.allow("slack " + org) {
		return fault.New(fault.RateLimit, "this Slack app has made over %d requests in a second", s.door.perSecond)
	}
	if r.ContentLength > maxSlackBytes {
		return errSlackTooLarge
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxSlackBytes)
	header := func(name string) string { return strings.ToValidUTF8(r.Header.Get(name), "\uFFFD") }
	// Anyone can send these, so they share one allowance and leave the webhooks theirs.
	err := s.bodies.with(w, r, "slack", func(body []byte) error {
		ctx, cancel := context.WithTimeout(r.Context(), slackTimeout)
		defer cancel()
		_, err := s.channels.ReceiveSlackAction(ctx, &runnerv1.ReceiveSlackActionRequest{
			Org: org, Timestamp: header("X-Slack-Request-Timestamp"), Signature: header("X-Slack-Signature"), Body: body,
		})
		return err
	})
	if errors.Is(err, errHookTooLarge) {
		return errSlackTooLarge
	}
	return err
}

package gateway

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// patience is how long a StartRun is repeated while no runner answers.
const patience = 15 * time.Second

// start gives a StartRun a request ID if it has none, which makes it safe to
// repeat. So a client that waits for its run does not notice a runner's restart.
func (p proxy) start(ctx context.Context, f *frame, call func() error) error {
	var req runnerv1.StartRunRequest
	err := proto.Unmarshal(*f, &req)
	if err == nil && req.GetRequestId() == "" {
		req.RequestId = "gateway:" + rpc.NewID()
		*f, err = proto.Marshal(&req)
	}
	if err != nil {
		return fault.New(fault.Validation, "the request is malformed: %v", err)
	}
	for giveUp := time.Now().Add(patience); ; {
		began := time.Now()
		if err = call(); status.Code(err) != codes.Unavailable {
			return err
		}
		if req.GetWait() && time.Since(began) > patience/2 { // It was answering until now.
			giveUp = time.Now().Add(patience)
		}
		if time.Now().After(giveUp) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-p.draining.Done():
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

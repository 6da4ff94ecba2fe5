package gateway

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

// patience is how long a call is repeated while no runner answers.
const patience = 15 * time.Second

// start carries a StartRun, or any large request that may wait for its run.
//
// It gives a StartRun a request ID if it has none, which makes it safe to repeat.
// So a client that waits for its run does not notice a runner's restart.
//
// A large request is sent without its wait, and GetRun does the waiting, so that
// neither the gateway nor the runner keeps the request for the length of the run.
func (p proxy) start(ctx context.Context, req *frame) (*frame, error) {
	given, err := req.read(p.Input())
	if err != nil {
		return nil, err
	}
	room, waitField := roomOf(ctx), p.Input().Fields().ByName("wait").Number()
	waits := given.numbers[waitField] != 0
	waitsApart := waits && room.holdsRequest()
	if waitsApart {
		req.setFalse(waitField)
	}
	var reply *frame
	if p.Path == runnerv1.RunService_StartRun_FullMethodName {
		if idField := p.Input().Fields().ByName("request_id").Number(); len(given.bytes[idField]) == 0 {
			req.setString(idField, "gateway:"+rpc.NewID())
		}
		reply, err = p.repeat(ctx, req, waits && !waitsApart)
	} else {
		reply, err = p.call(ctx, req)
	}
	if err != nil || !waitsApart {
		return reply, err
	}
	id, err := runID(*reply, p.Output())
	if err != nil {
		return nil, err
	}
	*req, *reply = nil, nil
	room.releaseRequest()
	room.releaseAnswer()
	return p.awaitRun(ctx, id)
}

// awaitRun returns GetRun's answer. Every method that can wait answers with the
// same one field, so that is the caller's answer too.
func (p proxy) awaitRun(ctx context.Context, id string) (*frame, error) {
	req, err := proto.Marshal(&runnerv1.GetRunRequest{Id: id, Wait: true})
	if err != nil {
		return nil, err
	}
	p.Method, _ = rpc.FindMethod(runnerv1.RunService_GetRun_FullMethodName)
	return p.repeat(ctx, (*frame)(&req), true)
}

func runID(reply frame, kind protoreflect.MessageDescriptor) (string, error) {
	answer, err := reply.read(kind)
	if err != nil {
		return "", err
	}
	field := kind.Fields().ByName("run")
	run, err := frame(answer.bytes[field.Number()]).read(field.Message())
	return string(run.bytes[field.Message().Fields().ByName("id").Number()]), err
}

// repeat makes a call that is safe to repeat, until a runner answers.
func (p proxy) repeat(ctx context.Context, req *frame, waits bool) (*frame, error) {
	for giveUp := time.Now().Add(patience); ; {
		began := time.Now()
		reply, err := p.call(ctx, req)
		if status.Code(err) != codes.Unavailable {
			return reply, err
		}
		if waits && time.Since(began) > patience/2 { // It was answering until now.
			giveUp = time.Now().Add(patience)
		}
		if time.Now().After(giveUp) {
			return nil, err
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-p.draining.Done():
			return nil, err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

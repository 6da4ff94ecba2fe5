package program

import (
	"context"
	"net/http"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/journal"
)

var readMethods = []string{http.MethodGet, http.MethodHead, http.MethodOptions}

// gaveUp are the errors of a client that stopped waiting for a response.
var gaveUp = []string{"TimeoutError", "AbortError", "ABORT_ERR", "UND_ERR_HEADERS_TIMEOUT"}

// request is an HTTP request, which the program makes itself once it is told to.
type request struct {
	*effect
	method string
	to     address
}

func (p *Program) request(call *hostv1.Call) work {
	given := call.GetRequest()
	to, err := parseAddress(p.Mask, given.GetUrl())
	if err != nil {
		return refuse(err)
	}
	identity := proto.CloneOf(given)
	identity.Idempotent, identity.Answered = false, false
	write := !slices.Contains(readMethods, given.GetMethod())
	r := request{method: given.GetMethod(), to: to}
	r.effect = p.newEffect(call, journal.Call{Kind: journal.Request, Args: identity}, &journalv1.Started{
		Label: r.method + " " + to.authority + abridge(to.path), Host: to.host, Port: uint32(to.port),
		Write: write, Asks: write && !given.GetIdempotent() && !p.Repeatable.Covers(to.host, to.port),
	})
	if given.GetAnswered() {
		end, _ := r.entry.Ended()
		r.entry.TookPrefetched()
		p.logRequest(r, end.GetEnd().GetOutcome(), true)
		return nil
	}
	return func(ctx context.Context) (*hostv1.Reply, error) {
		defer r.entry.Close()
		end, ended := r.entry.Ended()
		if end.GetEnd().GetOutcome().GetAgain() {
			return r.entry.Again(ctx, func(ctx context.Context) (*hostv1.Reply, error) {
				p.servers.await(ctx, to.port)
				return p.requestOwn(ctx, r)
			})
		}
		if ended {
			return p.replayRequest(ctx, r, end.GetEnd())
		}
		reply, err := p.do(ctx, r.effect, func(ctx context.Context) (*hostv1.Reply, error) {
			if p.servers.has(to.host, to.port) {
				r.entry.Conclude(&journalv1.Outcome{Again: true})
				r.entry.Start(&journalv1.Started{}, false)
				return p.requestOwn(ctx, r)
			}
			return p.makeRequest(ctx, r)
		})
		return withoutEffect(reply), err
	}
}

// withoutEffect spares the program a copy of what it has just sent.
func withoutEffect(reply *hostv1.Reply) *hostv1.Reply {
	if reply.GetEffect() != nil {
		reply.Kind = nil
	}
	return reply
}

func (p *Program) requestOwn(ctx context.Context, r request) (*hostv1.Reply, error) {
	_, err := p.callBack(ctx, &hostv1.ToolCall{CallId: r.call.GetId(), Own: true})()
	return new(hostv1.Reply), err
}

func (p *Program) makeRequest(ctx context.Context, r request) (*hostv1.Reply, error) {
	end, err := p.announce(ctx, r.effect)
	if err != nil {
		return nil, err
	}
	defer end()
	began := time.Now()
	result, err := p.callBack(ctx, &hostv1.ToolCall{CallId: r.call.GetId()})()
	head := result.GetEffect()
	if err == nil && head.GetStreams() {
		result, err = p.awaitBody(ctx, r, head)
	}
	if err != nil {
		return nil, err
	}
	last := result.GetEffect()
	outcome := &journalv1.Outcome{Status: head.GetStatus(), Error: p.Mask.Text(last.GetError()), Microseconds: time.Since(began).Microseconds()}
	outcome.TimedOut = head.GetStatus() == 0 && slices.Contains(gaveUp, outcome.GetError())
	r.entry.Conclude(outcome)
	if head.GetStatus() != 0 && p.servers.answered(r.to.host, r.to.port) {
		outcome.Again = true
		return new(hostv1.Reply), nil
	}
	p.logRequest(r, outcome, false)
	if outcome.TooLarge = last.GetTooLarge(); outcome.GetTooLarge() {
		return new(hostv1.Reply), p.noteUnrecorded(ctx, &hostv1.UnrecordedCall{
			What: r.start.GetLabel() + ", whose response is over 16 MiB", Host: r.to.host, Port: uint32(r.to.port), Line: last.GetLine(),
		})
	}
	return &hostv1.Reply{Kind: &hostv1.Reply_Effect{Effect: last}}, nil
}

// awaitBody lets the program have the head of a response, and waits for the end of its body.
func (p *Program) awaitBody(ctx context.Context, r request, head *hostv1.Effect) (*hostv1.ToolResult, error) {
	reply, err := r.entry.Head(ctx, &hostv1.Reply{Kind: &hostv1.Reply_Effect{Effect: head}})
	if err != nil {
		return nil, err
	}
	p.sendHead(r, withoutEffect(reply))
	return p.callBack(ctx, &hostv1.ToolCall{CallId: r.call.GetId()})()
}

func (p *Program) sendHead(r request, reply *hostv1.Reply) {
	reply.Id, reply.More, reply.Diverged = r.call.GetId(), true, r.start.GetDiverged()
	p.send(&hostv1.WorkerMessage{Kind: &hostv1.WorkerMessage_Reply{Reply: reply}})
}

func (p *Program) replayRequest(ctx context.Context, r request, end *journalv1.End) (*hostv1.Reply, error) {
	head, err := r.entry.RecordedHead(ctx)
	if err != nil {
		return nil, err
	}
	if head != nil {
		head.Whole = end.GetReply().GetEffect()
		p.sendHead(r, head)
	}
	reply, err := r.entry.Do(ctx, nil)
	if err != nil {
		return nil, err
	}
	p.logRequest(r, end.GetOutcome(), true)
	if head != nil {
		reply = withoutEffect(reply)
	}
	reply.Prefetched = r.entry.Prefetch()
	return reply, nil
}

func (p *Program) logRequest(r request, outcome *journalv1.Outcome, replayed bool) {
	p.emitEffect(&runnerv1.Event{Kind: &runnerv1.Event_Request{Request: &runnerv1.Request{
		Method: r.method, Host: r.to.authority, Path: r.to.path, Status: outcome.GetStatus(), Error: outcome.GetError(),
		Duration: durationOf(outcome), Replayed: replayed,
	}}})
}

func durationOf(outcome *journalv1.Outcome) *durationpb.Duration {
	return durationpb.New(time.Duration(outcome.GetMicroseconds()) * time.Microsecond)
}

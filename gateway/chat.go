package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/trestle-run/trestle/gateway/uimessage"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/question"
)

const chatPath = "/chat/v1"

// chat serves conversations to the AI SDK's useChat. It calls the runner with the
// request's own client token, so it can show nothing that the token could not read.
type chat struct {
	runner   grpc.ClientConnInterface
	draining context.Context
}

func (c chat) route(mux *http.ServeMux, door *door, pools *pools) {
	// A chat's requests are admitted, and given room, as those of the method that they lead to.
	method, _ := rpc.FindMethod(runnerv1.SessionService_SendMessage_FullMethodName)
	p := proxy{Method: method, pools: pools}
	for pattern, serve := range map[string]func(http.ResponseWriter, *http.Request) error{
		"POST " + chatPath: c.post, "GET " + chatPath + "/{id}/stream": c.resume, "GET " + chatPath + "/{id}/messages": c.history,
	} {
		mux.Handle(pattern, door.guard(p, limitBody(smallRequest, p.withRoom(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Cache-Control", "no-store")
			if !isClientToken(tokenOf(r)) {
				refuse(w, r, fault.New(fault.Forbidden, "the chat route takes a client token, since a key must not reach a page").
					WithHint("have your back end make one for the conversation"))
			} else if err := serve(w, r); err != nil {
				refuse(w, r, err)
			}
		})))))
	}
}

// call makes a unary call whose answer may be large.
func (c chat) call(ctx context.Context, path string, req, resp proto.Message) error {
	return rpc.InvokeWithRoom(ctx, c.runner, path, req, resp, roomOf(ctx).reserveAnswer)
}

// lastTurn is nil for a conversation that has had none.
func (c chat) lastTurn(ctx context.Context, id string) (*runnerv1.Run, error) {
	session, turn := new(runnerv1.GetSessionResponse), new(runnerv1.GetRunResponse)
	if err := c.call(ctx, runnerv1.SessionService_GetSession_FullMethodName, &runnerv1.GetSessionRequest{Id: id}, session); err != nil {
		return nil, nameConversation(err, id)
	}
	if session.GetSession().GetLastRunId() == "" {
		return nil, nil
	}
	err := c.call(ctx, runnerv1.RunService_GetRun_FullMethodName, &runnerv1.GetRunRequest{Id: session.GetSession().GetLastRunId()}, turn)
	return turn.GetRun(), err
}

// nameConversation explains the usual slip, which is to let useChat make up an ID.
func nameConversation(err error, id string) error {
	if fault.Is(err, fault.Validation) && len(id) != len(rpc.NewID()) {
		return fault.New(fault.Validation, "the chat's id %.50q is not a conversation's", id).WithHint("give useChat the conversation's ID as its id")
	}
	return err
}

func (c chat) post(w http.ResponseWriter, r *http.Request) error {
	ctx := r.Context()
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return err
	}
	req, err := uimessage.ParseRequest(body)
	if err != nil {
		return err
	}
	var turn *runnerv1.Run
	switch {
	case req.Approvals != nil:
		turn, err = c.approve(ctx, req)
	case req.Regenerate:
		turn, err = c.regenerate(ctx, req)
	default:
		turn, err = c.send(ctx, req, req.MessageID)
	}
	if err != nil {
		return err
	}
	roomOf(ctx).releaseRequest()
	c.stream(ctx, w, turn.GetId(), req.Cursor, req.Approvals)
	return nil
}

func (c chat) send(ctx context.Context, req *uimessage.Request, requestID string) (*runnerv1.Run, error) {
	resp := new(runnerv1.SendMessageResponse)
	err := c.call(ctx, runnerv1.SessionService_SendMessage_FullMethodName, &runnerv1.SendMessageRequest{
		SessionId: req.ConversationID, RequestId: requestID, Body: &runnerv1.SendMessageRequest_Text{Text: req.Text},
	}, resp)
	return resp.GetRun(), nameConversation(err, req.ConversationID)
}

// regenerate is a page's "try again". A reply that has completed stays, since the agent remembers it and its tools have run.
func (c chat) regenerate(ctx context.Context, req *uimessage.Request) (*runnerv1.Run, error) {
	last, err := c.lastTurn(ctx, req.ConversationID)
	if err != nil {
		return nil, err
	}
	answersIt := last != nil && uimessage.UserMessage(last).Parts[0]["text"] == req.Text
	namesOther := req.Replaced != "" && req.Replaced != req.MessageID && req.Replaced != last.GetId()
	switch {
	case namesOther, answersIt && last.GetStatus() == runnerv1.RunStatus_RUN_STATUS_COMPLETED:
		return nil, fault.New(fault.Unsupported, "only a reply that failed can be regenerated").
			WithHint("send a new message, or call resumeStream() to read the last reply again")
	case !answersIt: // The message never arrived.
		return c.send(ctx, req, req.MessageID)
	case last.GetEndTime() == nil:
		return last, nil
	}
	return c.send(ctx, req, "after "+last.GetId())
}

func (c chat) approve(ctx context.Context, req *uimessage.Request) (*runnerv1.Run, error) {
	for id, approved := range req.Approvals {
		answer := &runnerv1.AnswerGateRequest{RunId: req.MessageID, Key: id, Value: new(question.Deny)}
		if approved {
			answer.Value = new(question.Approve)
		}
		// Another tab may have answered first. The stream then says how.
		if _, err := runnerv1.NewGateServiceClient(c.runner).AnswerGate(ctx, answer); err != nil && !fault.Is(err, fault.Conflict) {
			return nil, err
		}
	}
	return &runnerv1.Run{Id: req.MessageID}, nil
}

// resume replays the last turn even if it has ended, since that may have happened just after the page lost it.
func (c chat) resume(w http.ResponseWriter, r *http.Request) error {
	turn, err := c.lastTurn(r.Context(), r.PathValue("id"))
	switch {
	case fault.Is(err, fault.NotFound), err == nil && turn == nil:
		w.WriteHeader(http.StatusNoContent)
	case err != nil:
		return err
	default:
		c.stream(r.Context(), w, turn.GetId(), 0, nil)
	}
	return nil
}

// history writes each message as it has it, so a long conversation is never in memory.
// An open turn has only the user's, and resume gives its reply.
func (c chat) history(w http.ResponseWriter, r *http.Request) error {
	ctx, id, separator := r.Context(), r.PathValue("id"), "["
	write := func(m *uimessage.Message) error {
		w.Header().Set("Content-Type", "application/json")
		_, err := io.WriteString(w, separator)
		separator = ","
		return errors.Join(err, json.NewEncoder(w).Encode(m))
	}
	switch err := c.eachMessage(ctx, id, write); {
	case err != nil && separator == "[":
		return nameConversation(err, id)
	case err != nil:
		panic(http.ErrAbortHandler) // Half a history must not read as a whole one.
	case separator == "[":
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, "[]")
	default:
		_, _ = io.WriteString(w, "]")
	}
	return nil
}

func (c chat) eachMessage(ctx context.Context, id string, write func(*uimessage.Message) error) error {
	for req := (&runnerv1.ListTurnsRequest{SessionId: id}); ; {
		page := new(runnerv1.ListTurnsResponse)
		if err := c.call(ctx, runnerv1.SessionService_ListTurns_FullMethodName, req, page); err != nil {
			return err
		}
		for _, turn := range page.GetTurns() {
			if err := write(uimessage.UserMessage(turn)); err != nil || turn.GetEndTime() == nil {
				return err
			}
			reply, err := uimessage.History(turn, func(reply *uimessage.Reply) error {
				return c.readEvents(ctx, turn.GetId(), reply, false, func() bool { return true })
			})
			if err != nil {
				return err
			}
			if err := write(reply); err != nil {
				return err
			}
		}
		if req.PageToken = page.GetNextPageToken(); req.GetPageToken() == "" {
			return nil
		}
	}
}

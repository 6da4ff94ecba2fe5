package program

import (
	"context"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/worker/internal/screens"
)

// session answers computer.open*() and the methods of their handles. None is
// journaled, as a session ends with its attempt.
func (p *Program) session(ctx context.Context, call *hostv1.SessionCall) (*hostv1.Reply, error) {
	if start := call.GetOpen(); start != nil {
		if err := p.Budget.Check(ctx); err != nil {
			return nil, err
		}
		s, err := p.Sessions.Open(ctx, start)
		if err != nil {
			return nil, err
		}
		return textReply(s.ID), nil
	}
	s, err := p.Sessions.Find(call.GetId())
	if call.GetClose() != nil {
		if err == nil {
			s.Close()
		}
		return &hostv1.Reply{}, nil
	} else if err != nil {
		return nil, err
	}
	req, err := sessionRequest(s, call)
	if err != nil {
		return nil, err
	}
	resp, err := s.Do(ctx, req, nil)
	if err != nil {
		return nil, err
	}
	if call.GetScreenshot() != nil {
		a, url, err := p.Publisher.WritePNG(ctx, s.NextPicture(), resp.GetPng())
		return &hostv1.Reply{Kind: &hostv1.Reply_Artifact{Artifact: &hostv1.ArtifactRef{Id: a.GetId(), Name: a.GetName(), Url: url}}}, err
	}
	return sessionReply(s, call, resp), nil
}

func sessionRequest(s *screens.Session, call *hostv1.SessionCall) (*computerv1.Request, error) {
	req := &computerv1.Request{Kind: &computerv1.Request_Look{Look: &computerv1.Nothing{}}}
	switch kind := call.GetKind().(type) {
	case *hostv1.SessionCall_Navigate:
		address, err := s.Resolve(kind.Navigate, true)
		return &computerv1.Request{Kind: &computerv1.Request_Navigate{Navigate: address}}, err
	case *hostv1.SessionCall_Evaluate:
		req.Kind = &computerv1.Request_Evaluate{Evaluate: kind.Evaluate}
	case *hostv1.SessionCall_Screenshot:
		req.Kind = &computerv1.Request_Screenshot{Screenshot: kind.Screenshot}
	case *hostv1.SessionCall_ConsoleSince:
		req.Kind = &computerv1.Request_ConsoleSince{ConsoleSince: kind.ConsoleSince}
	case *hostv1.SessionCall_NetworkSince:
		req.Kind = &computerv1.Request_NetworkSince{NetworkSince: kind.NetworkSince}
	}
	return req, nil
}

func sessionReply(s *screens.Session, call *hostv1.SessionCall, resp *computerv1.Response) *hostv1.Reply {
	text := resp.GetText()
	switch call.GetKind().(type) {
	case *hostv1.SessionCall_Url:
		for _, tab := range resp.GetView().GetTabs() {
			if tab.GetCurrent() {
				text = s.Shown(tab.GetUrl())
			}
		}
	case *hostv1.SessionCall_ConsoleSince:
		text = jsonList(resp.GetConsole())
	case *hostv1.SessionCall_NetworkSince:
		text = s.Shown(jsonList(resp.GetNetwork()))
	}
	return textReply(text)
}

func jsonList[T proto.Message](items []T) string {
	encoded := make([]string, len(items))
	for i, item := range items {
		encoded[i] = protojson.MarshalOptions{}.Format(item)
	}
	return "[" + strings.Join(encoded, ",") + "]"
}

package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/mesh"
)

const chatAgent = `import { Agent } from "@trestle/sdk/define";
export default Agent({ id: "chat" });`

// talker is a model whose every token is the time at which it was sent.
type talker struct {
	tokens atomic.Int64
	gap    atomic.Int64
}

func (m *talker) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body(req)
	out := reply{w}
	out.beginText()
	for sent := int64(0); sent < m.tokens.Load() && req.Context().Err() == nil; sent++ {
		out.text(fmt.Sprint("<", time.Now().UnixMicro(), ">"))
		_ = http.NewResponseController(w).Flush()
		time.Sleep(time.Duration(m.gap.Load()))
	}
	out.end("end_turn")
}

// tokenReader notes how old each of a talker's tokens is when it is written.
type tokenReader struct{ ages []float64 }

func (r *tokenReader) Write(p []byte) (int, error) {
	now := time.Now().UnixMicro()
	for _, piece := range strings.Split(strings.NewReplacer(`\u003c`, "<", `\u003e`, ">").Replace(string(p)), "<")[1:] {
		digits, _, whole := strings.Cut(piece, ">")
		if sent, err := strconv.ParseInt(digits, 10, 64); whole && err == nil {
			r.ages = append(r.ages, float64(now-sent)/1e3)
		}
	}
	return len(p), nil
}

// page is a browser's view of one conversation.
type page struct{ url, conversation, token, caFile string }

func (s *server) newPage(caFile string) (page, error) {
	ctx := rpc.WithToken(s.ctx, s.Token)
	made, err := runnerv1.NewSessionServiceClient(s.conn).CreateSession(ctx, &runnerv1.CreateSessionRequest{Workflow: "chat"})
	if err != nil {
		return page{}, err
	}
	id := made.GetSession().GetId()
	token, err := s.clientToken(id)
	return page{s.URL, id, token, caFile}, err
}

func (s *server) clientToken(conversation string) (string, error) {
	minted, err := runnerv1.NewClientServiceClient(s.conn).CreateClientToken(rpc.WithToken(s.ctx, s.Token),
		&runnerv1.CreateClientTokenRequest{Scope: &runnerv1.CreateClientTokenRequest_SessionId{SessionId: conversation}})
	return minted.GetToken(), err
}

// post has a connection of its own, as each browser has. The caller closes the answer.
func (p page) post(ctx context.Context, path, contentType, body string) (io.ReadCloser, error) {
	authority, err := os.ReadFile(p.caFile)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, p.url+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header = http.Header{"Authorization": {"Bearer " + p.token}, "Content-Type": {contentType}}
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS12}, ForceAttemptHTTP2: true}
	resp, err := transport.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%s gave %s", path, resp.Status), resp.Body.Close())
	} else if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// say sends the conversation's one message. Sent again, it follows the same turn.
func (p page) say(ctx context.Context) (io.ReadCloser, error) {
	return p.post(ctx, "/chat/v1", "application/json",
		fmt.Sprintf(`{"id": %q, "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Talk"}]}]}`, p.conversation))
}

func (b *bench) withTalker(do func(*talker, *mesh.Mesh, *server) error) error {
	model := new(talker)
	wire := httptest.NewServer(model)
	defer wire.Close()
	defer model.tokens.Store(0)
	b.settings = modelEnv(wire.URL)
	return b.withMesh(func(m *mesh.Mesh, s *server) error {
		if err := s.deploy("chat", "", chatAgent); err != nil {
			return err
		}
		return do(model, m, s)
	})
}

// tokenLatency times each token from the model's write, just before it reaches agentloop, to a client of the chat route.
func tokenLatency(b *bench) error {
	const tokens = 300
	return b.withTalker(func(model *talker, m *mesh.Mesh, s *server) error {
		for _, perSecond := range []int64{30, 200} {
			model.tokens.Store(tokens)
			model.gap.Store(int64(time.Second) / perSecond)
			p, err := s.newPage(m.CAFile)
			if err != nil {
				return err
			}
			stream, err := p.say(b.ctx)
			if err != nil {
				return err
			}
			var read tokenReader
			_, err = io.Copy(&read, stream)
			if err := errors.Join(err, stream.Close()); err != nil || len(read.ages) < tokens*9/10 {
				return errors.Join(fmt.Errorf("%d of %d tokens were read whole", len(read.ages), tokens), err)
			}
			what := fmt.Sprintf("Mesh: a model's token reaches a client, at %d a second", perSecond)
			measure{what: what + ", median", figure: percentile(read.ages, 50), unit: "ms"}.under(20)
			measure{what: what + ", 99th percentile", figure: percentile(read.ages, 99), unit: "ms"}.note()
		}
		return nil
	})
}

// followers has 1,000 clients, each with a token and a connection of its own, follow 50 turns that stream a token a second.
func followers(b *bench) error {
	const turns, clients = 50, 1000
	return b.withTalker(func(model *talker, m *mesh.Mesh, s *server) error {
		for _, spare := range m.Processes("gateway")[1:] {
			spare.Kill()
		}
		model.tokens.Store(1 << 30)
		model.gap.Store(int64(time.Second))
		ctx, hangUp := context.WithCancel(b.ctx)
		defer hangUp()
		var readers errgroup.Group
		var served atomic.Int64
		follow := func(p page) error {
			stream, err := p.say(ctx)
			if err == nil {
				readers.Go(func() error {
					var read tokenReader
					_, err := io.CopyBuffer(&read, stream, make([]byte, 4096))
					if len(read.ages) > 0 {
						served.Add(1)
					}
					return errors.Join(err, stream.Close())
				})
			}
			return err
		}
		pages := make([]page, turns)
		for i := range pages {
			var err error
			if pages[i], err = s.newPage(m.CAFile); err != nil {
				return err
			}
		}
		pid := m.Process("gateway", 0).PID()
		idle, err := megabytes(pid, "VmRSS")
		for i := 0; i < clients && err == nil; i++ {
			p := pages[i%turns]
			if p.token, err = s.clientToken(p.conversation); err == nil {
				err = follow(p)
			}
		}
		if err != nil {
			return err
		}
		time.Sleep(20 * time.Second)
		peak, err := megabytes(pid, "VmHWM")
		model.tokens.Store(0)
		if err := errors.Join(err, readers.Wait()); err != nil || served.Load() != clients {
			return errors.Join(fmt.Errorf("%d of %d clients read tokens", served.Load(), clients), err)
		}
		measure{what: "Mesh: each of 1,000 clients that follow runs through one gateway", figure: (peak - idle) * 1e3 / clients, unit: "kB"}.under(100)
		return nil
	})
}

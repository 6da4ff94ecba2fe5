package main

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/testkit/mesh"
)

func refuse(w http.ResponseWriter, status int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = fmt.Fprintf(w, `{"type":"error","error":{"message":%q}}`, message)
}

// limited is a model that takes 600 requests a minute, and says truly when to come back.
type limited struct {
	mu sync.Mutex
	// refills is whether its allowance comes back bit by bit, and not all at once each minute.
	refills        bool
	left           float64
	since          time.Time
	taken, refused int
}

const perMinute = 600

func (l *limited) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body(req)
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if passed := now.Sub(l.since); l.refills || passed >= time.Minute {
		l.left, l.since = min(perMinute, l.left+passed.Minutes()*perMinute), now
	}
	if l.left >= 1 {
		l.left, l.taken = l.left-1, l.taken+1
		reply{w}.answer()
		return
	}
	wait := l.since.Add(time.Minute).Sub(now).Seconds()
	if l.refused++; l.refills {
		wait = (1 - l.left) * 60 / perMinute
	}
	w.Header().Set("Retry-After", fmt.Sprint(math.Ceil(wait)))
	refuse(w, http.StatusTooManyRequests, "rate limit")
}

const fanOutProgram = `import { agent, parallel } from "@trestle/sdk";
export default async (model) => {
	const answers = await parallel(Array.from({ length: 1000 }, (_, i) => () => agent("Item " + i, { model })));
	if (!answers.every((text) => text === "done")) throw new Error("an agent did not answer");
};`

// agentLimit has two replicas of agentloop find a limit that nobody has told them of.
func agentLimit(b *bench) error {
	model := new(limited)
	wire := httptest.NewServer(model)
	defer wire.Close()
	b.settings = modelEnv(wire.URL)
	return b.withMesh(func(_ *mesh.Mesh, s *server) error {
		if err := s.deploy("fan-out", "", fanOutProgram); err != nil {
			return err
		}
		for i, kind := range []struct {
			name  string
			least float64
		}{{"each minute", 60}, {"bit by bit", 40}} {
			model.mu.Lock()
			model.refills, model.since, model.taken, model.refused = i == 1, time.Time{}, 0, 0
			model.mu.Unlock()
			began := time.Now()
			if err := s.run("fan-out", strconv.Quote(fmt.Sprint("model-", i))); err != nil {
				return err
			}
			what := "Mesh: 1,000 agents under 600 requests a minute, renewed " + kind.name
			measure{what, time.Since(began).Seconds(), "s", "The least possible", kind.least}.atMost(1.15)
			model.mu.Lock()
			share := 100 * float64(model.refused) / float64(model.refused+model.taken)
			model.mu.Unlock()
			measure{what: "Of their requests, those refused", figure: share, unit: "%"}.under(10)
		}
		return nil
	})
}

// agentOutage has a provider refuse everything for two minutes: first for its rate, and then for being down.
func agentOutage(b *bench) error {
	const runs = 100
	began := sync.OnceValue(time.Now)
	wire := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch body(req); time.Since(began()).Truncate(time.Minute) {
		case 0:
			refuse(w, http.StatusTooManyRequests, "rate limit")
		case time.Minute:
			refuse(w, http.StatusServiceUnavailable, "down")
		default:
			reply{w}.answer()
		}
	}))
	defer wire.Close()
	b.settings = modelEnv(wire.URL)
	return b.with(func(s *server) error {
		// A run that counted the wait as compute would stop to ask, and never end.
		if err := s.deploy("patient", `"budget": {"max_compute_seconds": 60}`, crowdProgram); err != nil {
			return err
		}
		ended := make(chan error, runs)
		for range runs {
			go func() { ended <- s.run("patient", "1") }()
		}
		var completed float64
		var failure error
		for range runs {
			if err := <-ended; err == nil {
				completed++
			} else {
				failure = cmp.Or(failure, err)
			}
		}
		measure{"Of 100 runs in a two-minute outage, those that complete", completed, "runs", "All", runs}.atLeast(1)
		return failure
	})
}

const (
	contextWindow, bytesPerToken = 128_000, 4
	// So many pages of 39,000 bytes are 2 million tokens.
	pages = 206
)

const scholarProgram = `import fs from "node:fs";
import { agent } from "@trestle/sdk";
export default (pages) => {
	for (let i = 0; i < pages; i++) fs.writeFileSync("file-" + i, (("page " + i).padEnd(99, ".") + "\n").repeat(390));
	return agent("Read them all.");
};`

// scholar is a model that reads one page after another, and refuses what its window does not hold.
type scholar struct {
	mu                   sync.Mutex
	read                 int
	tokens, forSummaries int
}

func (s *scholar) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	request := body(req)
	s.mu.Lock()
	defer s.mu.Unlock()
	tokens := len(request) / bytesPerToken
	if tokens > contextWindow {
		refuse(w, http.StatusBadRequest, fmt.Sprintf("prompt is too long: %d tokens > %d maximum", tokens, contextWindow))
		return
	}
	s.tokens += tokens
	if bytes.Contains(request, []byte("You summarize")) {
		s.forSummaries += tokens
		reply{w}.answer()
		return
	}
	// A page counts as read only if the model has been shown all of it.
	if bytes.Count(request, fmt.Appendf(nil, "page %d.", s.read)) == 390 {
		s.read++
	}
	if s.read < pages {
		reply{w}.read(s.read)
	} else {
		reply{w}.answer()
	}
}

// agentContext tells agentloop of no window, so that it must learn that too.
func agentContext(b *bench) error {
	model := new(scholar)
	wire := httptest.NewServer(model)
	defer wire.Close()
	b.settings = modelEnv(wire.URL)
	delete(b.settings, "TRESTLE_MODEL_CONTEXT_WINDOW")
	return b.with(func(s *server) error {
		if err := s.deploy("scholar", "", scholarProgram); err != nil {
			return err
		}
		if err := s.run("scholar", fmt.Sprint(pages)); err != nil {
			return err
		}
		model.mu.Lock()
		defer model.mu.Unlock()
		if model.read != pages {
			return fmt.Errorf("the agent ended after %d pages", model.read)
		}
		const what = "Of the tokens of an agent that reads 2 million through a window of 128,000, those for summaries"
		measure{what: what, figure: 100 * float64(model.forSummaries) / float64(model.tokens), unit: "%"}.under(15)
		return nil
	})
}

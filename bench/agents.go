package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

const readerProgram = `import fs from "node:fs";
import { agent } from "@trestle/sdk";
export default (files) => {
	for (let i = 0; i < files; i++) fs.writeFileSync("file-" + i, ("a line of file " + i + "\n").repeat(10));
	return agent("hi", { maxIterations: files + 10 });
};`

// reader is a model that answers at once: it reads some files, one a step, and ends.
type reader struct {
	mu          sync.Mutex
	steps       int
	requests    [][]byte
	first, last time.Time
}

func (r *reader) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	step := len(r.requests)
	r.requests = append(r.requests, body(req))
	if r.last = time.Now(); step == 0 {
		r.first = r.last
	}
	if step < r.steps {
		reply{w}.read(step)
	} else {
		reply{w}.answer()
	}
}

// play returns the requests of one conversation, and the milliseconds from each to the next.
func (r *reader) play(steps int, converse func() error) ([][]byte, float64, error) {
	r.mu.Lock()
	r.steps, r.requests = steps, nil
	r.mu.Unlock()
	err := converse()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil && (len(r.requests) != steps+1 || bytes.Count(r.requests[steps], []byte("a line of file")) != 10*steps) {
		err = errors.New("the model did not get every file's text")
	}
	return r.requests, r.last.Sub(r.first).Seconds() * 1000 / float64(steps), err
}

func agentStep(b *bench) error {
	model := &reader{}
	wire := httptest.NewServer(model)
	defer wire.Close()
	b.settings = modelEnv(wire.URL)
	return b.with(func(s *server) error {
		if err := s.deploy("reader", "", readerProgram); err != nil {
			return err
		}
		var first int
		for _, steps := range []int{200, 2000} {
			var ours, floor []float64
			for range 5 {
				requests, took, err := model.play(steps, func() error { return s.run("reader", fmt.Sprint(steps)) })
				if err != nil {
					return err
				}
				_, straight, err := model.play(steps, func() error { return post(wire, requests) })
				if err != nil {
					return err
				}
				ours = append(ours, took)
				floor = append(floor, straight)
				first = len(requests[0])
			}
			what := fmt.Sprintf("One step of a %s-step agent", count(steps))
			measure{what, percentile(ours, 50), "ms", "Straight to the model", percentile(floor, 50)}.adds(2)
		}
		measure{what: "The first request of `agent(\"hi\")`", figure: float64(first) / 1e3, unit: "kB"}.under(10)
		return nil
	})
}

func post(to *httptest.Server, requests [][]byte) error {
	for _, request := range requests {
		resp, err := to.Client().Post(to.URL, "application/json", bytes.NewReader(request))
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, resp.Body)
		if err := errors.Join(err, resp.Body.Close()); err != nil {
			return err
		}
	}
	return nil
}

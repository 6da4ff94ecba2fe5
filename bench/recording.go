package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"time"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

const (
	downloadBytes    = 100_000_000
	recordedRequests = 10_000
)

// postWork makes one request after another, so the gap between two marks is what one costs.
const postWork = `async ({ url }) => {
	for (let i = 0; i <= 500; i++) await (await fetch(url + "/mark", { method: "POST", body: JSON.stringify({ i }) })).text();
}`

// downloadWork makes a first request, so that loading fetch is not timed.
const downloadWork = `async ({ url, bytes }) => {
	await (await fetch(url + "/bytes/0")).text();
	await (await fetch(url + "/mark")).text();
	let size = 0;
	for await (const chunk of (await fetch(url + "/bytes/" + bytes)).body) size += chunk.length;
	if (size !== bytes) throw new Error("the download has " + size + " bytes");
	await (await fetch(url + "/mark")).text();
}`

// replayProgram sets a mark just before each of its crashes, so the gap between two is a whole resume.
const replayProgram = `import { step } from "@trestle/sdk";
export default async ({ url, requests }, { attempt }) => {
	for (let i = 0; i < requests; i++) await (await fetch(url + "/bytes/100", { method: "POST", body: String(i) })).text();
	await step("mark " + attempt, async () => (await fetch(url + "/mark")).text());
	if (attempt <= 3) process.exit(1);
};`

// stopwatch is a loopback service that times its clients, whose own clock may be a recorded one.
type stopwatch struct {
	*httptest.Server

	mu        sync.Mutex
	marks     []time.Time
	downloads int
}

func newStopwatch() *stopwatch {
	w, routes := new(stopwatch), http.NewServeMux()
	routes.HandleFunc("/mark", func(out http.ResponseWriter, _ *http.Request) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.marks = append(w.marks, time.Now())
		_, _ = io.WriteString(out, `{"ok":true}`)
	})
	block := make([]byte, 1<<20)
	routes.HandleFunc("/bytes/{size}", func(out http.ResponseWriter, r *http.Request) {
		w.mu.Lock()
		w.downloads++
		w.mu.Unlock()
		size, _ := strconv.Atoi(r.PathValue("size"))
		for ; size > 0; size -= len(block) {
			_, _ = out.Write(block[:min(size, len(block))]) // The client checks what it gets.
		}
	})
	w.Server = httptest.NewServer(routes)
	return w
}

// gaps returns the milliseconds between the marks that do caused.
func (w *stopwatch) gaps(do func() error) (gaps []float64, err error) {
	if err := do(); err != nil {
		return nil, err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := 1; i < len(w.marks); i++ {
		gaps = append(gaps, w.marks[i].Sub(w.marks[i-1]).Seconds()*1000)
	}
	w.marks = nil
	if len(gaps) == 0 {
		return nil, errors.New("the program set fewer than two marks")
	}
	return gaps, nil
}

// besidePlainNode returns the median gap of a function as a run, and in plain Node. The two take turns.
func (b *bench) besidePlainNode(w *stopwatch, work, input string) (figure, floor float64, err error) {
	node, err := b.bareNode(fmt.Sprintf("await (%s)(%s);", work, input))
	if err != nil {
		return 0, 0, err
	}
	err = b.with(func(s *server) error {
		if err := s.deploy("recorded", "", "export default "+work); err != nil {
			return err
		}
		var recorded, plain []float64
		for range 7 {
			inRun, err := w.gaps(func() error { return s.run("recorded", input) })
			if err != nil {
				return err
			}
			inNode, err := w.gaps(node().Run)
			if err != nil {
				return err
			}
			recorded, plain = append(recorded, inRun...), append(plain, inNode...)
		}
		figure, floor = percentile(recorded, 50), percentile(plain, 50)
		return nil
	})
	return figure, floor, err
}

func recordedPost(b *bench) error {
	w := newStopwatch()
	defer w.Close()
	figure, floor, err := b.besidePlainNode(w, postWork, fmt.Sprintf(`{"url": %q}`, w.URL))
	if err == nil {
		measure{"A recorded loopback `POST`", figure, "ms", "Plain Node", floor}.adds(2)
	}
	return err
}

func recordedDownload(b *bench) error {
	w := newStopwatch()
	defer w.Close()
	input := func(bytes int) string { return fmt.Sprintf(`{"url": %q, "bytes": %d}`, w.URL, bytes) }
	figure, floor, err := b.besidePlainNode(w, downloadWork, input(downloadBytes))
	if err != nil {
		return err
	}
	measure{"100 MB downloaded outside a step", figure, "ms", "Plain Node", floor}.atMost(1.5)

	return b.withWorker(func(s *server, worker *servers.Process) error {
		if err := s.run("recorded", input(1)); err != nil {
			return err
		}
		idle, err := megabytes(worker.PID(), "VmRSS")
		if err != nil {
			return err
		}
		if err := s.run("recorded", input(downloadBytes)); err != nil {
			return err
		}
		peak, err := megabytes(worker.PID(), "VmHWM")
		if err == nil {
			measure{"A worker's peak memory during that download", peak, "MB", "Idle", idle}.adds(64)
		}
		return err
	})
}

func recordedResume(b *bench) error {
	w := newStopwatch()
	defer w.Close()
	input := fmt.Sprintf(`{"url": %q, "requests": %d}`, w.URL, recordedRequests)
	node, err := b.bareNode(fmt.Sprintf(`const { url, requests } = %s;
		await (await fetch(url + "/mark")).text();
		for (let i = 0; i < requests; i++) await (await fetch(url + "/bytes/100", { method: "POST", body: String(i) })).text();
		await (await fetch(url + "/mark")).text();`, input))
	if err != nil {
		return err
	}
	floor, err := w.gaps(node().Run)
	if err != nil {
		return err
	}
	return b.with(func(s *server) error {
		if err := s.deploy("replay", "", replayProgram); err != nil {
			return err
		}
		resumes, err := w.gaps(func() error { return s.run("replay", input) })
		if err != nil {
			return err
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		if repeated := w.downloads - 2*recordedRequests; repeated != 0 {
			return fmt.Errorf("%d requests were sent again", repeated)
		}
		what := fmt.Sprintf("From a crash to the end of %s recorded requests", count(recordedRequests))
		measure{what, percentile(resumes, 50), "ms", "Sending them from plain Node", floor[0]}.under(3000)
		return nil
	})
}

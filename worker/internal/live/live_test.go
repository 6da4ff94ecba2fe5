package live_test

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/worker/internal/live"
)

const secret = "first-line\nsecond line"

type watcher struct {
	live.Log
	events []*runnerv1.CommandOutput
}

func watch(t *testing.T, test func(*testing.T, *watcher)) {
	synctest.Test(t, func(t *testing.T) {
		w := new(watcher)
		w.Redactor, w.Emit = redact.New(), func(e *runnerv1.Event) { w.events = append(w.events, e.GetCommandOutput()) }
		w.Redactor.Add("KEY", secret)
		test(t, w)
	})
}

func (w *watcher) text() string {
	var all strings.Builder
	for _, e := range w.events {
		all.WriteString(e.GetText())
	}
	return all.String()
}

func say(to io.Writer, text string, then time.Duration) {
	_, _ = io.WriteString(to, text)
	time.Sleep(then)
	synctest.Wait()
}

func TestAnAnswerAtTheEndIsNotShown(t *testing.T) {
	watch(t, func(t *testing.T, w *watcher) {
		quick := w.Command("quick")
		say(quick.Stdout(), "a\n", 900*time.Millisecond)
		quick.Close()
		login := w.Command("login")
		say(login.Stderr(), "signing in\n", time.Minute)
		say(login.Stdout(), "hunter2\n", 100*time.Millisecond)
		login.Close()
		time.Sleep(time.Minute)
		if len(w.events) != 1 || w.text() != "signing in\n" || w.events[0].GetStream() != "stderr" || w.events[0].GetNumber() != 1 {
			t.Errorf("got %v", w.events)
		}
	})
}

func TestLinesComeWholeAndInTime(t *testing.T) {
	watch(t, func(t *testing.T, w *watcher) {
		o := w.Command("make")
		for _, step := range [][2]string{{"one\ntw", "one\n"}, {"o\ntesting ..", "one\ntwo\ntesting .."}, {"\xff\n", "one\ntwo\ntesting ..\uFFFD\n"}} {
			if say(o.Stdout(), step[0], time.Second); w.text() != step[1] {
				t.Errorf("got %q, want %q", w.text(), step[1])
			}
		}
		say(o.Stderr(), "failed", 0)
		o.Close()
		if last := w.events[len(w.events)-1]; last.GetText() != "failed" || last.GetCommand() != "make" {
			t.Errorf("the last event is %v", last)
		}
	})
}

func TestCredentialsAreHiddenWhereverTheyAreSplit(t *testing.T) {
	const plain = " numpy-2.1.0-cp312-cp312-manylinux_2_17_x86_64.whl TestMasksItBeforeItCutsIt node_modules/typescript/lib/tsc.js"
	text := "a " + secret + " GITHUB_TOKEN=ghp_16C7e42F292c6912E7710c838347Ae178B4a 3f2b8c1e-9d4a-4e7b-a6c5-0d1e2f3a4b5c" + plain
	for cut := range text {
		watch(t, func(t *testing.T, w *watcher) {
			o := w.Command("env")
			say(o.Stdout(), text[:cut], time.Minute)
			say(o.Stdout(), text[cut:], time.Minute)
			if o.Close(); w.text() != "a [redacted:KEY] … …"+plain {
				t.Errorf("cut at %d: got %q", cut, w.text())
			}
		})
	}
}

func TestAFloodIsBoundedAndAccountedFor(t *testing.T) {
	watch(t, func(t *testing.T, w *watcher) {
		o, written := w.Command("flood"), 0
		for i := range 500 {
			lines := strings.Repeat(fmt.Sprintln("line", i, secret), 500)
			written += len(w.Redactor.String(lines))
			say(o.Stdout(), lines, 100*time.Millisecond)
			if most := (i/5 + 1) * 17_000; len(w.text()) > most {
				t.Fatalf("%d bytes after %d ms", len(w.text()), i*100)
			}
		}
		o.Close()
		got := w.text()
		if len(got) > 1<<20+40_000 || !strings.HasSuffix(got, "line 499 [redacted:KEY]\n") || strings.Count(got, "has shown 1 MiB") != 1 {
			t.Errorf("%d bytes end with %q", len(got), got[len(got)-100:])
		}
		for line := range strings.Lines(got) {
			if found := leftOut.FindStringSubmatch(line); found != nil {
				lost, _ := strconv.Atoi(found[1])
				written -= lost
			} else if strings.HasPrefix(line, "line ") {
				written -= len(line)
			}
		}
		if written != 0 {
			t.Errorf("%d bytes are neither shown nor said to be left out", written)
		}
	})
}

var leftOut = regexp.MustCompile(`^\[(\d+) bytes are left out\]`)

func TestAnAttemptsEventsAreBounded(t *testing.T) {
	watch(t, func(t *testing.T, w *watcher) {
		for range 17 {
			o := w.Command("tick")
			for range 4200 {
				say(o.Stdout(), ".\n", time.Second)
			}
			o.Close()
		}
		if len(w.events) != 1<<16+1 || !strings.Contains(w.events[1<<16].GetText(), "has shown 16 MiB") {
			t.Errorf("%d events, the last %v", len(w.events), w.events[len(w.events)-1])
		}
	})
}

func TestAWriteDoesNotWaitForTheLog(t *testing.T) {
	watch(t, func(t *testing.T, w *watcher) {
		room, shown := make(chan struct{}), ""
		o := w.Masked(func(_, text string) {
			<-room
			shown += text
		})
		say(o.Stdout(), "one\n", time.Second)
		say(o.Stdout(), "two\n", 0)
		close(room)
		if o.Close(); shown != "one\ntwo\n" {
			t.Errorf("got %q", shown)
		}
	})
}

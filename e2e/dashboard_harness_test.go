package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trestle-run/trestle/internal/testkit/servers"
	"github.com/trestle-run/trestle/services/computer/chromium"
)

// visitor is a person at the dashboard, in a real Chromium.
type visitor struct {
	t                   *testing.T
	browser             *chromium.Chromium
	tab, url, downloads string
}

// visit fails its test if a page throws, or does what its policy forbids.
func visit(t *testing.T, url string) *visitor {
	path, err := chromium.Find("")
	must(t, err)
	dir, err := os.MkdirTemp(scratch, "visitor-") //nolint:usetesting // Its sockets need a short path.
	must(t, err)
	var complaints sync.Map
	browser, err := chromium.Start(t.Context(), path, dir, func(e chromium.Event) {
		if e.Method == "Runtime.exceptionThrown" || e.Method == "Log.entryAdded" && strings.Contains(string(e.Params), `"source":"security"`) {
			complaints.Store(string(e.Params), true)
		}
	})
	must(t, err)
	t.Cleanup(func() {
		browser.Close()
		for complaint := range complaints.Range {
			t.Errorf("the page complained: %.1000s", complaint)
		}
	})
	v := &visitor{t: t, browser: browser, url: url, downloads: t.TempDir()}
	v.call("Browser.setDownloadBehavior", chromium.Args{"behavior": "allow", "downloadPath": v.downloads}, nil)
	return v.newTab(t)
}

// newTab opens a tab of the same browser until t ends. It has its own window, so that all stay in view.
func (v *visitor) newTab(t *testing.T) *visitor {
	v = &visitor{t: t, browser: v.browser, url: v.url, downloads: v.downloads}
	var page struct{ TargetID, SessionID string }
	v.call("Target.createTarget", chromium.Args{"url": "about:blank", "newWindow": true}, &page)
	t.Cleanup(func() { // It fails only if the browser has closed already.
		_ = v.browser.Call(context.WithoutCancel(t.Context()), "", "Target.closeTarget", chromium.Args{"targetId": page.TargetID}, nil)
	})
	v.call("Target.attachToTarget", chromium.Args{"targetId": page.TargetID, "flatten": true}, &page)
	v.tab = page.SessionID
	v.call("Security.setIgnoreCertificateErrors", chromium.Args{"ignore": true}, nil) // The mesh's own authority.
	v.call("Runtime.enable", nil, nil)
	v.call("Log.enable", nil, nil)
	v.resize(1280, 800)
	return v
}

func (v *visitor) call(method string, args chromium.Args, result any) {
	v.t.Helper()
	must(v.t, v.browser.Call(bounded(v.t), v.tab, method, args, result))
}

func (v *visitor) resize(width, height int) {
	v.call("Emulation.setDeviceMetricsOverride", chromium.Args{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
}

// eval returns the JSON of an expression's value, or nothing if it throws.
func (v *visitor) eval(format string, args ...any) string {
	var got struct {
		Result struct{ Value json.RawMessage }
	}
	_ = v.browser.Call(bounded(v.t), v.tab, "Runtime.evaluate", chromium.Args{"expression": fmt.Sprintf(format, args...), "returnByValue": true, "awaitPromise": true}, &got)
	return string(got.Result.Value)
}

func (v *visitor) until(what, format string, args ...any) (value string) {
	v.t.Helper()
	for began := time.Now(); ; time.Sleep(servers.PollPause(began)) {
		if value = v.eval(format, args...); value != "" && value != "false" && value != "null" {
			return value
		} else if time.Since(began) > patience {
			v.t.Fatalf("gave up waiting for %s; the page says %.3000s", what, v.eval("document.body.innerText"))
		}
	}
}

func (v *visitor) open(page string, sees ...string) {
	v.t.Helper()
	// The page before must not pass for this one while the browser has yet to tell of the change.
	v.eval(`if (location.hash !== %q) document.querySelector("main").ariaBusy = "true"`, "#/"+page)
	v.call("Page.navigate", chromium.Args{"url": v.url + "/#/" + page}, nil)
	v.sees(sees...)
}

func (v *visitor) sees(texts ...string) {
	v.t.Helper()
	for _, text := range texts {
		v.until(text, `!document.querySelector("main").ariaBusy && document.body.innerText.includes(%q)`, text)
	}
}

// reach gives the focus to the control that a label begins, as the Tab key would.
func (v *visitor) reach(label string) {
	v.t.Helper()
	v.until(label, `(() => {
		const all = [...(document.querySelector("dialog") ?? document).querySelectorAll("a, button, summary, label")].filter((e) => e.checkVisibility());
		const found = all.findLast((e) => e.innerText.trim() === %[1]q) ?? all.find((e) => e.innerText.trim().startsWith(%[1]q)), control = found?.control ?? found;
		return control?.focus(), !document.querySelector("main").ariaBusy && control?.tabIndex === 0 && document.activeElement === control;
	})()`, label)
}

// press uses the keyboard alone.
func (v *visitor) press(label string) {
	v.t.Helper()
	v.reach(label)
	for _, kind := range []string{"keyDown", "keyUp"} {
		v.call("Input.dispatchKeyEvent", chromium.Args{"type": kind, "key": "Enter", "windowsVirtualKeyCode": 13, "text": "\r"}, nil)
	}
}

type point struct{ X, Y float64 }

// locate scrolls to the nth control with a label, from 0, and returns its middle.
func (v *visitor) locate(label string, nth int) point {
	v.t.Helper()
	return decode[point](v.t, v.until(label, `(() => {
		const found = [...document.querySelectorAll("button, label")].filter((e) => e.innerText.trim() === %q)[%d];
		if (!found || document.querySelector("main").ariaBusy) return null;
		found.scrollIntoView({ block: "nearest" });
		const { x, y, width, height } = found.getBoundingClientRect();
		return { x: x + width / 2, y: y + height / 2 };
	})()`, label, nth))
}

// click uses the mouse. The second click of a double click has the count 2.
func (v *visitor) click(at point, count int) {
	v.t.Helper()
	for _, kind := range []string{"mousePressed", "mouseReleased"} {
		v.call("Input.dispatchMouseEvent", chromium.Args{"type": kind, "x": at.X, "y": at.Y, "button": "left", "clickCount": count}, nil)
	}
}

// holdBack delays the page's calls of a method until release, as a slow network would.
func (v *visitor) holdBack(method string) (release func()) {
	v.eval(`{
		const real = fetch, released = new Promise((resolve) => (window.release = resolve));
		window.fetch = (path, ...rest) => (path.endsWith(%q) ? released.then(() => real(path, ...rest)) : real(path, ...rest));
	}`, "/"+method)
	return func() { v.eval("release()") }
}

func (v *visitor) write(label, text string) {
	v.t.Helper()
	v.reach(label)
	v.eval("document.activeElement.select()")
	v.call("Input.insertText", chromium.Args{"text": text}, nil)
}

func (v *visitor) signIn(key string) {
	v.t.Helper()
	v.open("", "Sign in")
	v.write("API key", key)
	v.press("Sign in")
	v.sees("Sign out")
}

// look checks that the page fits a phone. With SCREENSHOTS naming a directory, it saves both sizes there.
func (v *visitor) look(name string) {
	v.t.Helper()
	for _, size := range [][2]int{{390, 800}, {1280, 800}} {
		v.resize(size[0], size[1])
		equal(v.t, "the width of "+name, v.eval("document.documentElement.scrollWidth <= innerWidth"), "true")
		if dir := os.Getenv("SCREENSHOTS"); dir != "" {
			var shot struct{ Data []byte }
			v.call("Page.captureScreenshot", nil, &shot)
			must(v.t, os.WriteFile(filepath.Join(dir, fmt.Sprintf("%s-%d.png", name, size[0])), shot.Data, 0o644))
		}
	}
}

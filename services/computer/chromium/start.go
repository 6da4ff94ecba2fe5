// Package chromium starts a headless Chromium and speaks the DevTools protocol
// to it. That goes over pipes and not a port, so no other process can drive the
// browser, and it exits when we do.
package chromium

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/computer/internal/daemon"
)

var names = []string{
	"chromium", "chromium-browser", "google-chrome-stable", "google-chrome",
	"/Applications/Chromium.app/Contents/MacOS/Chromium", "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
}

// Find returns the path of the program that is named, or else of any Chromium.
func Find(named string) (string, error) {
	candidates, problem := names, "there is no Chromium on the computer service's PATH"
	if named != "" {
		candidates, problem = []string{named}, "--chromium is "+named+", which is no program"
	}
	for _, name := range candidates {
		if path, err := exec.LookPath(name); err == nil {
			return filepath.Abs(path)
		}
	}
	return "", fault.New(fault.Unsupported, "%s", problem).WithHint("install it, for example with `apt install chromium`, or set TRESTLE_CHROMIUM to its path")
}

var flags = []string{
	"--headless", "--remote-debugging-pipe", "--no-startup-window", "--no-first-run", "--no-default-browser-check",
	"--disable-gpu", "--mute-audio", "--hide-scrollbars", "--password-store=basic", "--use-mock-keychain", "--disable-dev-shm-usage",
	"--disable-breakpad", "--disable-extensions", "--disable-component-extensions-with-background-pages", "--disable-default-apps",
	"--disable-auto-reload", "--disable-popup-blocking", "--disable-hang-monitor", "--disable-back-forward-cache", "--disable-search-engine-choice-screen",
	"--disable-background-timer-throttling", "--disable-backgrounding-occluded-windows", "--disable-renderer-backgrounding",
	"--disable-features=Translate,MediaRouter,OptimizationHints,AutofillServerCommunication,HttpsUpgrades,HttpsFirstBalancedModeAutoEnable,PaintHolding,Prerender2," +
		// Its own toolbar, which nobody sees, would take half of its start-up.
		"WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,InitialWebUI,PreloadTopChromeWebUI,SpareRendererForSitePerProcess",
	// Nobody scrolls to a frame that is missing from the outline.
	"--blink-settings=lazyLoadEnabled=false",
	// It has no network of its own: only a browser context that is given a proxy gets out.
	"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic", "--no-proxy-server",
	"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	"--webrtc-ip-handling-policy=disable_non_proxied_udp", "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
}

// preferences has a PDF downloaded, as its viewer has no outline.
const preferences = `{"plugins": {"always_open_pdf_externally": true}}`

// Start returns a Chromium that answers, with all its files in dir. hear gets
// each event in order, and must not wait for a call.
func Start(ctx context.Context, path, dir string, hear func(Event)) (*Chromium, error) {
	profile := filepath.Join(dir, "profile")
	if err := os.MkdirAll(filepath.Join(profile, "Default"), 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(profile, "Default", "Preferences"), []byte(preferences), 0o600); err != nil {
		return nil, err
	}
	args := slices.Concat([]string{path, "--user-data-dir=" + profile}, flags)
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // It refuses to start as root with one.
	}
	theirIn, out, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	in, theirOut, err := os.Pipe()
	if err != nil {
		theirIn.Close()
		out.Close()
		return nil, err
	}
	c := &Chromium{in: in, out: out, open: map[int]call{}, gone: make(chan struct{})}
	c.process, err = daemon.Start(dir, args, nil, theirIn, theirOut)
	go c.read(hear)
	if err == nil {
		err = c.Call(ctx, "", "Browser.getVersion", nil, nil)
	}
	if err != nil {
		c.Close()
		return nil, fault.New(fault.Unsupported, "Chromium did not start (%v): %s", err, c.process.LastWords()).
			WithHint("it needs user namespaces for its sandbox; in a container, see \"Browsers and desktops\" in docs/operations.md")
	}
	return c, nil
}

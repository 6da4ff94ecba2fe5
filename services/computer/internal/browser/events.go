package browser

import (
	"cmp"
	"encoding/json"
	"strings"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/services/computer/chromium"
)

type targetInfo struct{ TargetID, BrowserContextID, URL, Title string }

// params is what we read of any event.
type params struct {
	SessionID, TargetID, FrameID, RequestID string
	TargetInfo                              targetInfo
	Frame                                   struct{ ID, UnreachableURL string }
	Type, URL, Reason, Disposition          string
	Message, DefaultPrompt, Mode, ErrorText string
	BackendNodeID                           int

	Args                       []remote
	ExceptionDetails           *thrown
	Request                    struct{ Method, URL, URLFragment string }
	ResourceType               string
	AuthChallenge              struct{ Source, Origin string }
	Response, RedirectResponse struct{ Status uint32 }

	GUID, SuggestedFilename, State string
	ReceivedBytes                  float64
}

func (b *Browser) hear(event chromium.Event) {
	var p params
	_ = json.Unmarshal(event.Params, &p) // An event that we do not read may use a name for another type.
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.targets[event.Session]
	switch event.Method {
	case "Target.attachedToTarget":
		b.attached(t, p.SessionID, p.TargetInfo)
	case "Target.detachedFromTarget":
		b.detached(p.SessionID, p.TargetID)
	case "Browser.downloadWillBegin":
		b.downloadBegan(p.GUID, p.SuggestedFilename)
	case "Browser.downloadProgress":
		b.downloadMoved(p.GUID, p.State, int64(p.ReceivedBytes))
	case "Fetch.requestPaused":
		b.requestPaused(t, event.Session, p)
	case "Fetch.authRequired":
		b.authRequired(t, event.Session, p)
	default:
		if t != nil {
			b.hearPage(t, event, p)
			b.hearLogs(event.Method, p)
		}
	}
}

func (b *Browser) hearPage(t *tab, event chromium.Event, p params) {
	switch top := event.Session == t.session; event.Method {
	case "Page.frameRequestedNavigation":
		if _, loading := b.waits[p.FrameID]; !loading && p.Disposition == "currentTab" {
			b.expect(p.FrameID, wait{soft: true})
		}
	case "Page.frameStartedLoading":
		if p.FrameID == t.id {
			b.expect(t.id, wait{loading: t, begun: b.begun})
		} else {
			b.expect(p.FrameID, wait{soft: true})
		}
	case "Page.domContentEventFired", "Page.navigatedWithinDocument":
		if _, loading := b.waits[t.id]; top && loading && cmp.Or(p.FrameID, t.id) == t.id { // An image that never comes must not fail the page.
			b.expect(t.id, wait{soft: true})
		}
	case "Page.frameStoppedLoading":
		b.stopped(p.FrameID)
	case "Page.frameDetached":
		if p.Reason != "swap" {
			b.done(p.FrameID)
			delete(t.loads, p.FrameID)
		}
	case "Page.frameNavigated":
		if t.loads[p.Frame.ID]++; p.Frame.ID == t.id {
			b.done(newDownload) // A download link that is redirected to another site leads to a page.
		}
		if address := p.Frame.UnreachableURL; address != "" && p.Frame.ID == t.id {
			b.note("The page in tab %d did not load: %s.", t.number, cmp.Or(b.proxy.refusal(address), loadErrors[t.loadError], "see its outline"))
		}
	case "Page.windowOpen":
		if strings.HasPrefix(p.URL, "http") {
			b.expect(newWindow, wait{})
		}
	case "Page.javascriptDialogOpening":
		b.dialogOpened(t, &computerv1.Dialog{Type: p.Type, Message: p.Message, DefaultText: p.DefaultPrompt})
	case "Page.javascriptDialogClosed":
		t.dialog = nil
	case "Page.fileChooserOpened":
		select {
		case t.chooser <- fileChooser{event.Session, p.BackendNodeID, p.Mode == "selectSingle"}:
		default:
			b.note("The page asks for a file. Give it one with browser_upload, on the same element.")
		}
	case "Inspector.targetReloadedAfterCrash":
		t.crashed = t.crashed && !top
	case "Inspector.targetCrashed":
		if top {
			b.pageCrashed(t)
		}
	case "Network.requestWillBeSent":
		if p.Type == "XHR" || p.Type == "Fetch" {
			b.expect(p.RequestID, wait{soft: true})
		}
	case "Network.loadingFinished", "Network.loadingFailed":
		if b.done(p.RequestID); top && p.Type == "Document" {
			t.loadError = p.ErrorText
		}
	}
}

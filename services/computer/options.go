package computer

import (
	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// checkStart refuses what the kind of session would ignore.
func checkStart(start *computerv1.Start) error {
	switch {
	case start == nil:
		return fault.New(fault.Validation, "a session's stream must begin with start")
	case start.GetKind() == computerv1.SessionKind_SESSION_KIND_DESKTOP && (start.GetWidth() != 0 || start.GetHeight() != 0):
		return onlyFor("browser", "width or height")
	}
	return nil
}

// checkRequest does the same for the commands that both kinds take.
func checkRequest(req *computerv1.Request, desktop bool) error {
	switch {
	case desktop && req.GetScreenshot().GetFullPage():
		return onlyFor("browser", "full_page")
	case desktop && req.GetClick().GetRef()+req.GetTyping().GetRef() != "":
		return onlyFor("browser", "ref")
	case !desktop && req.GetClick().GetAt() != nil:
		return onlyFor("desktop", "at")
	}
	return nil
}

func onlyFor(kind, field string) error {
	return fault.New(fault.Validation, "only a %s takes %s", kind, field).WithHint("leave it out")
}

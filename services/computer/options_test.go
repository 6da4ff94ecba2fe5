package computer

import (
	"strings"
	"testing"

	pb "github.com/trestle-run/trestle/gen/trestle/computer/v1"
)

func TestAFieldOfTheOtherKindOfSessionIsRefusedByName(t *testing.T) {
	click := func(c *pb.Click) *pb.Request { return &pb.Request{Kind: &pb.Request_Click{Click: c}} }
	for want, err := range map[string]error{
		"browser takes width":     checkStart(&pb.Start{Kind: pb.SessionKind_SESSION_KIND_DESKTOP, Width: 640}),
		"browser takes full_page": checkRequest(&pb.Request{Kind: &pb.Request_Screenshot{Screenshot: &pb.Screenshot{FullPage: true}}}, true),
		"browser takes ref":       checkRequest(click(&pb.Click{Ref: "e1"}), true),
		"desktop takes at":        checkRequest(click(&pb.Click{At: &pb.Point{}}), false),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

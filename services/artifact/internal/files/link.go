package files

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Each file has a key of its own, so there is no shared one to hand out or to
// rotate, and a file's links end with its row.
func (f *File) sign(expires string) string {
	mac := hmac.New(sha256.New, []byte(f.linkKey))
	mac.Write([]byte(f.GetId() + " " + expires))
	return fmt.Sprintf("v1.%x", mac.Sum(nil))
}

// Link signs a link that works for at least lifetime.
func (s *Store) Link(f *File, lifetime time.Duration) *artifactv1.Link {
	end := s.Now().Add(lifetime + time.Second - 1).Truncate(time.Second)
	expires := strconv.FormatInt(end.Unix(), 10)
	return &artifactv1.Link{
		Path:       "/artifacts/" + f.GetId() + "?expires=" + expires + "&signature=" + f.sign(expires),
		ExpireTime: timestamppb.New(end),
	}
}

// One answer for both, so that a guess learns nothing.
var errBadLink = fault.New(fault.NotFound, "the link is wrong, or its artifact has been deleted").WithHint("check that the link is whole")

// Follow returns the file that a link names, in whichever org.
func (s *Store) Follow(ctx context.Context, id, expires, signature string) (*File, error) {
	f, err := scanFile(s.DB.Row(ctx, stored+`id = $1`, id))
	if err != nil {
		return nil, database.OrMissing(err, errBadLink)
	}
	end, err := strconv.ParseInt(expires, 10, 64)
	if err != nil || !hmac.Equal([]byte(signature), []byte(f.sign(expires))) {
		return nil, errBadLink
	}
	if s.Now().Unix() >= end {
		return nil, fault.New(fault.Forbidden, "the link has expired").WithHint("make a new one with `trestle artifacts link %s`", id)
	}
	return f, nil
}

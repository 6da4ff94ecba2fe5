package fault_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"pgregory.net/rapid"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

func hop(e *fault.Error) error { return status.ErrorProto(e.GRPCStatus().Proto()) }

func TestErrorSurvivesAHop(t *testing.T) {
	known := rapid.SampledFrom([]string{fault.Unavailable, fault.RateLimit, fault.AttemptEnded, fault.ProviderError, fault.Internal})
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringN(0, -1, 4096)
		sent := &fault.Error{Code: rapid.OneOf(known, rapid.String()).Draw(t, "code"), Message: text.Draw(t, "message"), Hint: text.Draw(t, "hint")}
		if got := fault.From(fmt.Errorf("calling: %w", hop(sent))); !reflect.DeepEqual(got, sent) {
			t.Fatalf("got %#v", got)
		}
		if retried := status.Code(hop(sent)) == codes.Unavailable; retried != (sent.Code == fault.Unavailable) {
			t.Fatalf("gRPC retries it: %v", retried)
		}
	})
}

func TestLongOrBinaryTextKeepsItsCode(t *testing.T) {
	got := fault.From(hop(fault.New(fault.Conflict, "\xff%s", strings.Repeat("é", 1<<20)).WithHint("\xfe")))
	if got.Code != fault.Conflict || !strings.HasPrefix(got.Message, "\uFFFDéé") || len(got.Message) > 5000 {
		t.Errorf("got %s with %d bytes: %.20q", got.Code, len(got.Message), got.Message)
	}
}

func TestOtherErrorsGetACode(t *testing.T) {
	for err, want := range map[error]string{
		errors.New("plain"):                      fault.Internal,
		fmt.Errorf("a: %w", context.Canceled):    fault.Cancelled,
		context.DeadlineExceeded:                 fault.Unavailable,
		status.Error(codes.Unavailable, ""):      fault.Unavailable,
		status.Error(codes.DeadlineExceeded, ""): fault.Unavailable,
		status.Error(codes.Unimplemented, ""):    fault.Unsupported,
	} {
		if !fault.Is(err, want) {
			t.Errorf("%v is %s, want %s", err, fault.From(err).Code, want)
		}
	}
}

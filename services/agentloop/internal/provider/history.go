package provider

import (
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"net/http"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// ShortID stands for the ID of a call that another provider made, where this one
// would refuse it. It is nine letters and digits, which every API takes.
func ShortID(id string) string {
	sum := sha256.Sum256([]byte(id))
	return base32.StdEncoding.EncodeToString(sum[:])[:9]
}

// Unfetched returns the note that stands for a file whose address the provider
// cannot fetch, and the error for an agent that has yet to begin. One that
// another provider has begun is better served by the note.
func Unfetched(file *agentloopv1.Media) (note string, refusal error) {
	return fmt.Sprintf("[The file at %s is not shown, as this model cannot fetch it.]", file.GetUrl()),
		fault.New(fault.Unsupported, "this provider cannot fetch %s in attachments from a url", file.GetMimeType()).WithHint("give it as data")
}

// Refuses reports whether err turns down a request, and has all of words in its message.
func Refuses(err error, words ...string) bool {
	f, ok := errors.AsType[*Failure](err)
	if !ok || (f.Status != http.StatusBadRequest && f.Status != http.StatusUnprocessableEntity) {
		return false
	}
	for _, word := range words {
		if !strings.Contains(f.Message, word) {
			return false
		}
	}
	return true
}

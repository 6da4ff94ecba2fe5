// Package footprint says how much of agentloop's room a message takes. The worker
// states that before it sends a large one, so both must count alike.
package footprint

import (
	"google.golang.org/protobuf/proto"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/platform/jsonsize"
)

// A schema is compiled, which takes far more than its text.
const schemaValueBytes = 256

// Of returns about the size that a message has in a provider's JSON.
func Of(message proto.Message) (bytes int64) {
	encoded, _ := proto.Marshal(message) // What cannot be encoded cannot be sent either.
	for _, b := range encoded {
		if b < ' ' && b != '\n' && b != '\t' && b != '\r' {
			bytes += int64(len(`\u0000`)) - 1
		}
	}
	if request, ok := message.(*agentloopv1.RunAgentRequest); ok {
		bytes += schemaValueBytes * int64(jsonsize.Of([]byte(request.GetStart().GetSpec().GetOutputSchemaJson())).Values)
	}
	return bytes + int64(len(encoded))
}

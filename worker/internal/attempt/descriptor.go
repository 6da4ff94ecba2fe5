package attempt

import (
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
)

var descriptors, _ = lru.New[string, descriptor.Descriptor](100) // Fails only for a size below 1.

// readDescriptor returns a copy, whose maps and slices other attempts share.
func readDescriptor(text string) (*descriptor.Descriptor, error) {
	if known, ok := descriptors.Get(text); ok {
		return &known, nil
	}
	d, err := descriptor.ParseStored("the descriptor", []byte(text))
	if err == nil {
		err = d.Unsupported()
	}
	if err != nil {
		return nil, fault.New(fault.Unsupported, "this worker cannot run the workflow: %s", fault.From(err).Message).
			WithHint("upgrade the worker to the server's version")
	}
	descriptors.Add(text, *d)
	return d, nil
}

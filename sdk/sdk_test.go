package sdk_test

import (
	"io/fs"
	"slices"
	"testing"

	"github.com/trestle-run/trestle/sdk"
)

func TestTheEmbeddedSourcesCompile(t *testing.T) {
	for _, name := range []string{"agent", "shell", "secrets", "parallel", "phase", "usage", "runtime", "installTestHost", "HostError"} {
		if !slices.Contains(sdk.Exports()[sdk.Name], name) {
			t.Errorf("the SDK does not export %s", name)
		}
	}
	if _, err := fs.Stat(sdk.Source(), "index.ts"); err != nil {
		t.Error(err)
	}
	if _, err := fs.Stat(sdk.Source(), "client"); err == nil {
		t.Error("the binary carries the client, which every new project would get a copy of")
	}
}

package exec_test

import (
	"os"
	"testing"

	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/tools/toolstest"
)

type args = toolstest.Args

func TestMain(m *testing.M) {
	sandbox.Main()
	os.Exit(m.Run())
}

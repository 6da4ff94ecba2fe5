package mask_test

import (
	"strings"
	"testing"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/worker/internal/mask"
)

func TestMediaKeepsItsBytes(t *testing.T) {
	g := mask.New()
	g.Add("KEY", "hunter22")
	file := &agentloopv1.Media{MimeType: "image/png", Data: []byte("\x89PNG hunter22 \xff"), Filename: "hunter22.png"}
	result := &agentloopv1.ToolResult{Media: []*agentloopv1.Media{file}}
	g.Pass(result)
	if _, held := g.Holds(result); held || string(file.GetData()) != "\x89PNG hunter22 \xff" || strings.Contains(file.GetFilename(), "hunter22") {
		t.Errorf("got %v; kept out of the journal: %t", file, held)
	}
}

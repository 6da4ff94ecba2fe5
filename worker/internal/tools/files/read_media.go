package files

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

var mediaExtensions = []string{".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"}

// readMedia returns no media for a file that is not both named as, and really,
// an image or a PDF. It leaves the file's offset alone.
func readMedia(file io.ReaderAt, name string) (tools.Result, error) {
	if !slices.Contains(mediaExtensions, strings.ToLower(path.Ext(name))) {
		return tools.Result{}, nil
	}
	content, err := io.ReadAll(io.NewSectionReader(file, 0, media.MaxResultBytes+1))
	found := media.Of(content, path.Base(name))
	if err != nil || found == nil {
		return tools.Result{}, err
	}
	if len(content) > media.MaxResultBytes {
		return tools.Result{}, fmt.Errorf("%s is over the %d MiB that can be shown; make a smaller copy", name, media.MaxResultBytes>>20)
	}
	summary := fmt.Sprintf("%s, %s, %d bytes", name, found.GetMimeType(), len(content))
	return tools.Result{
		Text: "[" + summary + "]", Media: []*agentloopv1.Media{found}, Kind: tools.KindFileRead, Summary: summary,
		DataJSON: tools.ToJSON(tools.Data{"path": name, "mimeType": found.GetMimeType(), "bytes": len(content)}),
	}, nil
}

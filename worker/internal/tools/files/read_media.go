package files

import (
	"context"
	"fmt"
	"io"
	"math"
	"path"
	"slices"
	"strings"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/worker/internal/mediafit"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

var mediaExtensions = []string{".png", ".jpg", ".jpeg", ".gif", ".webp", ".pdf"}

// readMedia returns no media for a file that is not both named as, and really,
// an image or a PDF. It leaves the file's offset alone.
func readMedia(ctx context.Context, file io.ReaderAt, name string, args readArgs) (tools.Result, error) {
	if !slices.Contains(mediaExtensions, strings.ToLower(path.Ext(name))) {
		return tools.Result{}, nil
	}
	head, err := io.ReadAll(io.NewSectionReader(file, 0, 512))
	if err != nil || media.Of(head, "") == nil {
		return tools.Result{}, err
	}
	fitted, err := mediafit.Fit(ctx, io.NewSectionReader(file, 0, math.MaxInt64), mediafit.Pages{First: args.Offset, Count: args.Limit})
	if err != nil {
		return tools.Result{}, fmt.Errorf("%s cannot be shown: %w", name, err)
	}
	summary := fmt.Sprintf("%s, %s, %d bytes", name, fitted.MimeType, len(fitted.Data))
	return tools.Result{
		Text: strings.TrimSpace("[" + summary + "] " + fitted.Note), Kind: tools.KindFileRead, Summary: summary,
		Media:    []*agentloopv1.Media{{MimeType: fitted.MimeType, Data: fitted.Data, Filename: path.Base(name)}},
		DataJSON: tools.ToJSON(tools.Data{"path": name, "mimeType": fitted.MimeType, "bytes": len(fitted.Data)}),
	}, nil
}

// Package mediafit makes images and PDFs fit what every provider takes.
//
// The files come from runs, and a small one can make a decoder take any amount
// of memory, stack or time. So each is decoded in a process of its own, which
// ends at a limit and takes nothing of the worker with it.
package mediafit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"io"
	"os"
	"os/exec"
	"time"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
)

const (
	// MaxSide is the longest side that Claude takes once a request has many images.
	MaxSide = 2000
	// MaxLoneSide is the longest that it takes among up to ManyImages.
	MaxLoneSide = 8000
	// ManyImages is the count above which MaxSide holds.
	ManyImages = 20
	// MaxPages keeps the results that stay in a context under the 100 pages of a request.
	MaxPages = 20

	// maxImageBytes is 5 MB as base64, the limit on Bedrock.
	maxImageBytes = 3_750_000
	maxFileBytes  = 100 << 20
	maxHelpers    = 2
	// maxWait covers the wait for a helper's turn too.
	maxWait = 2 * time.Minute
)

// Fitted is a file as a model can be shown it.
type Fitted struct {
	MimeType string
	Data     []byte
	// Note tells the model what was done to the file. It is empty if nothing was.
	Note string
}

// Pages chooses the pages of a PDF. A zero means the first, and as many as fit.
type Pages struct{ First, Count int }

var helpers = make(chan struct{}, maxHelpers)

// Fit checks that an image or a PDF can be decoded, and scales it or picks its
// pages. An error's text goes after "the file cannot be shown: ".
func Fit(ctx context.Context, file io.Reader, pages Pages) (Fitted, error) {
	if !mainCalled {
		return Fitted{}, errors.New("this binary cannot decode it; call mediafit.Main first in main or TestMain")
	}
	self, err := os.Executable()
	if err != nil {
		return Fitted{}, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, maxWait, errors.New("the worker is busy with other files; try again"))
	defer cancel()
	select {
	case helpers <- struct{}{}:
		defer func() { <-helpers }()
	case <-ctx.Done():
		return Fitted{}, context.Cause(ctx)
	}
	cmd := exec.CommandContext(ctx, self, helperArg, fmt.Sprint(pages.First), fmt.Sprint(pages.Count))
	cmd.Stdin, cmd.Env = file, []string{}
	out, err := cmd.Output()
	var got answer
	switch {
	case ctx.Err() != nil:
		return Fitted{}, context.Cause(ctx)
	case cmd.ProcessState == nil:
		return Fitted{}, err
	case cmd.ProcessState.ExitCode() == exitAtLimit:
		return Fitted{}, fmt.Errorf("decoding it takes more than %d MiB or %d seconds; make a smaller copy", maxMemory>>20, maxSeconds)
	case err != nil || json.Unmarshal(out, &got) != nil:
		return Fitted{}, errors.New("it is damaged, so that its decoder stopped")
	case got.Error != "":
		return Fitted{}, errors.New(got.Error)
	}
	return got.Fitted, nil
}

// Shrink scales file in place if it is an image with too many bytes, or a side
// over maxSide, and returns the note. It does not decode any other file.
func Shrink(ctx context.Context, file *agentloopv1.Media, maxSide int) (note string, err error) {
	if file.GetMimeType() == media.PDF {
		return "", nil
	}
	size, _, _ := image.DecodeConfig(bytes.NewReader(file.GetData())) // The provider judges a small one that has no size.
	if len(file.GetData()) <= maxImageBytes && max(size.Width, size.Height) <= maxSide {
		return "", nil
	}
	fitted, err := Fit(ctx, bytes.NewReader(file.GetData()), Pages{})
	if err != nil {
		return "", err
	}
	file.MimeType, file.Data = fitted.MimeType, fitted.Data
	return fitted.Note, nil
}

package mediafit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"syscall"
	"time"

	"github.com/trestle-run/trestle/internal/llm/media"
)

const (
	helperArg   = "__fit-media"
	maxMemory   = 512 << 20
	maxSeconds  = 30
	exitAtLimit = 3
)

var mainCalled bool

// answer is what a helper prints.
type answer struct {
	Fitted
	Error string
}

// Main must be called early in main, and in the TestMain of tests that fit
// files. It returns at once, unless Fit started the process: then it fits the
// file on standard input, and exits.
func Main() {
	mainCalled = true
	if len(os.Args) != 4 || os.Args[1] != helperArg {
		return
	}
	debug.SetMemoryLimit(maxMemory * 3 / 4)
	debug.SetMaxStack(64 << 20)
	go exitAtLimits()
	first, _ := strconv.Atoi(os.Args[2]) // Fit wrote both.
	count, _ := strconv.Atoi(os.Args[3])
	var out answer
	var err error
	if out.Fitted, err = fit(os.Stdin, Pages{first, count}); err != nil {
		out.Error = fmt.Sprintf("%.300s", err)
	}
	_ = json.NewEncoder(os.Stdout).Encode(out) // Fit notices a broken answer.
	syscall.Exit(0)                            // In os.Exit the race detector sleeps for a second.
}

// exitAtLimits watches the runtime's own count, since macOS enforces no limit
// on memory. The count has a large allocation before its pages are touched.
func exitAtLimits() {
	used := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	began := time.Now()
	for range time.Tick(5 * time.Millisecond) {
		metrics.Read(used)
		if used[0].Value.Uint64()-used[1].Value.Uint64() > maxMemory || time.Since(began) > maxSeconds*time.Second {
			syscall.Exit(exitAtLimit)
		}
	}
}

func fit(in io.Reader, pages Pages) (Fitted, error) {
	data, err := io.ReadAll(io.LimitReader(in, maxFileBytes+1))
	switch file := media.Of(data, ""); {
	case err != nil:
		return Fitted{}, err
	case len(data) > maxFileBytes:
		return Fitted{}, fmt.Errorf("it is over %d MiB; make a smaller copy", maxFileBytes>>20)
	case file == nil:
		return Fitted{}, errors.New("it is neither an image nor a PDF")
	case file.GetMimeType() == media.PDF:
		return fitPDF(data, pages)
	default:
		return fitImage(data, file.GetMimeType())
	}
}

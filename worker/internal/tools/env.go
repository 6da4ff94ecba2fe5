package tools

import (
	"context"
	"errors"
	"net/url"
	"os"
	"path"
	"sync"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/worker/internal/live"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/sandbox/egress"
	"github.com/trestle-run/trestle/worker/internal/watchdog"
)

// Env is where one agent's tools work. Every field is required.
type Env struct {
	// Root is the workspace.
	Root  *os.Root
	Locks *Locks
	// Cwd is relative to Root, as files.CheckCwd returns it.
	Cwd  string
	Cell sandbox.Cell
	// TempDir is the host's name for the cell's temporary directory.
	TempDir string
	// Environ is the whole environment of bash.
	Environ []string
	// Group, which may be empty, is that of its commands in the sandbox.
	Group string
	// MayRunCode, which may be nil, is asked before each of them.
	MayRunCode func(context.Context) error
	// Account, which may be nil, is charged for what the tools hold in memory.
	Account *watchdog.Account
	// Node is the path of the program that run_code starts.
	Node     string
	Redactor *redact.Redactor
	// Live shows commands' output while they run.
	Live *live.Log
	// Artifacts is where the artifacts tool works.
	Artifacts Artifacts
	Web       *Web
}

// CreateTemp writes a new file in the run's temporary directory. It returns
// the file's path inside the cell, also when it fails.
func (e Env) CreateTemp(name, text string) (string, error) {
	// O_EXCL follows no link that a command may have left there.
	file, err := os.OpenFile(path.Join(e.TempDir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = file.WriteString(text)
		err = errors.Join(err, file.Close())
	}
	return path.Join(e.Cell.Inside().Temp, name), err
}

// Locks order the calls on one file, among the agents of one workspace. A patch
// holds them all, so workspaces must not share them.
type Locks [32]sync.RWMutex

// Artifacts is the run's published files.
type Artifacts interface {
	// WriteText masks text and stores it.
	WriteText(ctx context.Context, name, contentType, text string) (a *artifactv1.Artifact, url string, err error)
	// WritePNG stores a screenshot, with a number in its name.
	WritePNG(ctx context.Context, number int32, png []byte) (a *artifactv1.Artifact, url string, err error)
	// Read returns the newest of a name, with up to limit of its first bytes.
	Read(ctx context.Context, name string, limit int64) (*artifactv1.Artifact, []byte, error)
}

// Web is how an attempt's tools reach the network. It keeps no cookies.
type Web struct {
	Network *egress.Network
	// Search, if set, adds the tool web_search.
	Search *Search
}

// Search is the operator's search engine. Its address is not the model's choice,
// and so may be private; but a query leaves the run, so the egress rules must allow it.
type Search struct {
	Endpoint *url.URL
	// Key makes it Brave's API. Without one it is a SearXNG.
	Key string
}

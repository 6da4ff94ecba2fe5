// Package casefiles puts the files of an evaluation's case into a workspace, and
// publishes what the run has made of them for the case's checks. It follows no link.
package casefiles

import (
	"context"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/workflow/evaluation"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/publish"
)

// placedAt is the time of every placed file, so that each attempt starts from the very same ones.
var placedAt = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// Place writes an encoded CaseFiles, which may be empty, into a workspace.
func Place(workspace *os.Root, encoded []byte) error {
	var given runnerv1.CaseFiles
	if err := proto.Unmarshal(encoded, &given); err != nil {
		return err
	}
	for _, f := range given.GetFiles() {
		mode := fs.FileMode(0o644)
		if f.GetExecutable() {
			mode = 0o755
		}
		if err := workspace.MkdirAll(path.Dir(f.GetPath()), 0o755); err != nil {
			return err
		}
		if err := workspace.WriteFile(f.GetPath(), f.GetContent(), mode); err != nil {
			return err
		}
		if err := workspace.Chtimes(f.GetPath(), placedAt, placedAt); err != nil {
			return err
		}
	}
	return nil
}

// Publish stores a workspace's files as an artifact of the run.
func Publish(ctx context.Context, workspace *os.Root, p *publish.Publisher) error {
	text, err := protojson.Marshal(Collect(workspace, p.Mask))
	if err != nil {
		return err
	}
	body, err := p.NewSpool()
	if err != nil {
		return err
	}
	defer body.Close()
	if _, err := body.Write(text); err != nil {
		return err
	}
	// Each file has been masked. As text, the whole would be again, which could break its base64.
	_, _, _, err = p.Write(ctx, publish.File{Name: evaluation.FilesArtifact, ContentType: "application/octet-stream"}, body)
	return err
}

// skipped directories are large, and hold nothing that a run has made itself.
var skipped = []string{".git", "node_modules"}

// Collect reads a workspace level by level, so that the files nearest its top are those that fit the limits.
func Collect(workspace *os.Root, m mask.Mask) *runnerv1.CaseFiles {
	all, room := &runnerv1.CaseFiles{}, int64(evaluation.MaxFileBytes)
	for dirs, seen := []string{"."}, 0; len(dirs) > 0; dirs = dirs[1:] {
		entries, err := fs.ReadDir(workspace.FS(), dirs[0])
		all.Truncated = all.Truncated || err != nil
		for _, entry := range entries {
			if seen++; seen > 2*evaluation.MaxFiles || len(all.Files) == evaluation.MaxFiles {
				all.Truncated = true
				return all
			}
			name := path.Join(dirs[0], entry.Name())
			switch {
			case entry.IsDir() && !slices.Contains(skipped, entry.Name()):
				dirs = append(dirs, name)
			case entry.Type().IsRegular():
				f := &runnerv1.CaseFile{Path: m.Text(name)}
				f.Content, f.Omitted = read(workspace, name, room, m)
				room -= int64(len(f.Content))
				all.Files = append(all.Files, f)
			}
		}
	}
	return all
}

// read returns a file's content, or why it is left out.
func read(workspace *os.Root, name string, room int64, m mask.Mask) (content []byte, omitted string) {
	const unreadable, tooLarge = "it could not be read", "the run's files are over the 16 MiB that are kept"
	file, err := workspace.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, unreadable
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || info.Size() > room {
		return nil, tooLarge
	}
	if content, err = io.ReadAll(io.LimitReader(file, room)); err != nil {
		return nil, unreadable
	}
	if utf8.Valid(content) {
		return []byte(m.Text(string(content))), ""
	}
	if _, found := m.Find(string(content)); found {
		return nil, "it is not text, and holds a secret"
	}
	return content, ""
}

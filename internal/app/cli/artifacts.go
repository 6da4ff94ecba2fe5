package cli

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/types/known/durationpb"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/app/cli/progress"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/settings"
)

func artifactsCommand() *cobra.Command {
	remove := destructive(remote("delete ID", "Delete an artifact, and end its links", func(s *session, args []string) error {
		_, err := s.artifacts().DeleteArtifact(s.ctx, &artifactv1.DeleteArtifactRequest{Id: args[0]})
		return done(err, "Deleted the artifact %s.", args[0])
	}), "delete the artifact %s for good")
	return group("artifacts", "List and fetch the files that runs published", listArtifactsCommand, getArtifactCommand(), linkArtifactCommand(), remove)
}

func (s *session) artifacts() artifactv1.ArtifactServiceClient {
	return artifactv1.NewArtifactServiceClient(s.conn)
}

func listArtifactsCommand() *cobra.Command {
	req, limit := &artifactv1.ListArtifactsRequest{}, uint32(0)
	cmd := withJSON(remote("list [RUN]", "List artifacts, newest first", func(s *session, args []string) error {
		if len(args) > 0 {
			if _, err := s.getRun(s.ctx, args[0]); err != nil { // A wrong ID must not look like an empty run.
				return err
			}
			req.RunId = args[0]
		}
		all, err := paged(limit, func(size uint32, token string) ([]*artifactv1.Artifact, string, error) {
			req.PageSize, req.PageToken = size, token
			resp, err := s.artifacts().ListArtifacts(s.ctx, req)
			return resp.GetArtifacts(), resp.GetNextPageToken(), err
		})
		return listing(s.cmd, all, err, "No artifacts.", "ID NAME TYPE SIZE WORKFLOW RUN CREATED", func(a *artifactv1.Artifact) []string {
			return []string{a.GetId(), a.GetName(), a.GetContentType(), humanize.IBytes(uint64(a.GetSize())), a.GetWorkflow(), a.GetRunId(), show.Time(a.GetCreateTime())}
		})
	}))
	cmd.Flags().StringVar(&req.Workflow, "workflow", "", "list only this workflow's artifacts")
	cmd.Flags().StringVar(&req.Name, "name", "", "list only artifacts with this name")
	cmd.Flags().Uint32Var(&limit, "limit", 100, "most artifacts to list")
	return cmd
}

func getArtifactCommand() *cobra.Command {
	var out string
	cmd := withJSON(remote("get ID|RUN [NAME]", "Download an artifact, by its ID or as a run's newest of a name", func(s *session, args []string) error {
		if out == "-" && wantsJSON(s.cmd) {
			return fault.New(fault.Validation, "--json and --out - both need stdout").WithHint("give --out a file")
		}
		found, err := s.findArtifact(args, 0)
		if err != nil {
			return err
		}
		a := found.GetArtifact()
		if out == "-" {
			return s.printArtifact(a)
		}
		file, err := s.saveArtifact(a, out)
		return result(s.cmd, a, err, func() error { return done(nil, "Saved %s (%s).", file, humanize.IBytes(uint64(a.GetSize()))) })
	}))
	cmd.Flags().StringVarP(&out, "out", "o", "", "`FILE` to write or replace, or - for stdout (default: a new file here, named as the artifact)")
	return cmd
}

func linkArtifactCommand() *cobra.Command {
	var lifetime time.Duration
	cmd := withJSON(remote("link ID|RUN [NAME]", "Print a new link to an artifact, which needs no key", func(s *session, args []string) error {
		if s.own != nil {
			return fault.New(fault.Validation, "a link needs a server, and none is running").WithHint("start `trestle dev`, or use `trestle artifacts get`")
		}
		if s.cmd.Flags().Changed("expires-in") && (lifetime < time.Second || lifetime > 7*24*time.Hour) {
			return fault.New(fault.Validation, "--expires-in must be from 1s to 7d")
		}
		found, err := s.findArtifact(args, lifetime)
		if err != nil {
			return err
		}
		url, expires := s.url+found.GetLink().GetPath(), found.GetLink().GetExpireTime()
		if wantsJSON(s.cmd) {
			_, err = fmt.Printf("{\"url\":%q,\"expireTime\":%q}\n", url, expires.AsTime().Format(time.RFC3339))
			return err
		}
		_, err = fmt.Println(url)
		return done(err, "Anyone who has it can read the file until %s.", show.Time(expires))
	}))
	settings.PeriodVar(cmd.Flags(), &lifetime, "expires-in", 0, "how long the link works, such as 15m or 7d (default: the server's choice)")
	return cmd
}

func (s *session) findArtifact(args []string, lifetime time.Duration) (*artifactv1.GetArtifactResponse, error) {
	req := &artifactv1.GetArtifactRequest{Id: args[0]}
	if lifetime != 0 {
		req.LinkLifetime = durationpb.New(lifetime)
	}
	if len(args) > 1 {
		if args[0] == "" || args[1] == "" { // Either would select any.
			return nil, fault.New(fault.Validation, "RUN and NAME cannot be empty")
		}
		named, err := s.artifacts().ListArtifacts(s.ctx, &artifactv1.ListArtifactsRequest{RunId: args[0], Name: args[1], PageSize: 1})
		if err != nil {
			return nil, err
		}
		if len(named.GetArtifacts()) == 0 {
			return nil, fault.New(fault.NotFound, "the run %s has no artifact named %q", args[0], args[1]).WithHint("`trestle artifacts list %s` lists them", args[0])
		}
		req.Id = named.GetArtifacts()[0].GetId()
	}
	return s.artifacts().GetArtifact(s.ctx, req)
}

// saveArtifact leaves a whole file or none. A run chose the artifact's name, so
// that may not pick a directory, hide the file or replace one.
func (s *session) saveArtifact(a *artifactv1.Artifact, out string) (string, error) {
	if out == "" {
		if out = path.Base(a.GetName()); strings.ContainsAny(out[:1], "./-") || strings.Contains(out, `\`) {
			return "", fault.New(fault.Validation, "%q is no safe name for a file", a.GetName()).WithHint("choose one with --out")
		}
		if _, err := os.Lstat(out); err == nil {
			return "", fault.New(fault.Conflict, "%s exists already", out).WithHint("to replace it or to choose another name, use --out")
		}
	}
	if info, err := os.Lstat(out); err == nil && !info.Mode().IsRegular() {
		return "", fault.New(fault.Validation, "%s is no regular file", out).WithHint("give --out a file's name, or - for stdout")
	}
	file, err := renameio.NewPendingFile(out, renameio.WithPermissions(0o666), renameio.WithExistingPermissions())
	if err != nil {
		return "", fault.New(fault.Validation, "cannot write %s: %v", out, err).WithHint("choose another file with --out")
	}
	defer file.Cleanup() //nolint:errcheck // It only removes what a failure left.
	if err := s.download(a, file); err != nil {
		return "", err
	}
	return out, file.CloseAtomicallyReplace()
}

// printArtifact gives a terminal only text, and a pipe the bytes as they are.
func (s *session) printArtifact(a *artifactv1.Artifact) error {
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		return s.download(a, os.Stdout)
	}
	var text strings.Builder
	err := s.download(a, &text)
	if err == nil {
		_, err = fmt.Print(show.Text(text.String()))
	}
	return err
}

func (s *session) download(a *artifactv1.Artifact, to io.Writer) error {
	stream, err := s.artifacts().DownloadArtifact(s.ctx, &artifactv1.DownloadArtifactRequest{Id: a.GetId()})
	if err != nil {
		return err
	}
	sum := sha256.New()
	received := progress.NewTransfer(os.Stderr, "Downloading "+a.GetName(), a.GetSize())
	defer received.Close()
	if _, err := io.Copy(io.MultiWriter(to, sum, received), rpc.ChunkReader(stream.Recv)); err != nil {
		return err
	}
	if fmt.Sprintf("sha256:%x", sum.Sum(nil)) != a.GetDigest() {
		return fault.New(fault.Unavailable, "the artifact was damaged on its way here").WithHint("try again")
	}
	return nil
}

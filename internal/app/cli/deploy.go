package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/app/cli/progress"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func deployCommand() *cobra.Command {
	var dryRun, andRun bool
	var catchUpFlag string
	var options runOptions
	cmd := withJSON(remote("deploy [DIR]", "Release a package: its slug and its triggers then run it", func(s *session, args []string) (err error) {
		var catchUp runnerv1.CatchUp
		if catchUpFlag != "" {
			if catchUp, err = show.ParseEnum[runnerv1.CatchUp]("--catch-up", catchUpFlag); err != nil {
				return err
			}
		}
		if andRun {
			return options.run(s, func() (runnable, error) { return s.deployDir(dirOf(args), options.environment, catchUp) })
		}
		if options.environment != "" {
			return fault.New(fault.Validation, "--environment is for a run, and a deploy releases to every environment").
				WithHint("to try the package in %[1]s alone, use `trestle run ./DIR --environment %[1]s`", options.environment)
		}
		if name := options.anySet(); name != "" {
			return fault.New(fault.Validation, "--%s is for a run", name).WithHint("add --run")
		}
		built, err := build(dirOf(args))
		if err != nil {
			return err
		}
		deploy, would := s.deploy, ""
		if dryRun {
			deploy, would = s.plan, " (dry run: nothing was changed)"
		}
		resp, err := deploy(built, catchUp)
		return result(s.cmd, resp, err, func() error {
			_, err := fmt.Println(deployed(resp) + would)
			return err
		})
	}))
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "say what a deploy would do")
	cmd.Flags().BoolVar(&andRun, "run", false, "then run it")
	cmd.Flags().StringVar(&catchUpFlag, "catch-up", "", "what cron times missed in downtime start: skip for nothing, once for one run (default: as before, at first skip)")
	cmd.MarkFlagsMutuallyExclusive("dry-run", "run")
	options.bind(cmd)
	return cmd
}

func deployed(resp *runnerv1.DeployWorkflowResponse) string {
	slug, version := resp.GetWorkflow().GetSlug(), resp.GetWorkflow().GetVersion().GetNumber()
	if resp.GetChanged() {
		return fmt.Sprintf("Deployed %s, version %d", slug, version)
	}
	return fmt.Sprintf("%s is unchanged at version %d", slug, version)
}

func (s *session) deploy(built *bundle.Result, catchUp runnerv1.CatchUp) (*runnerv1.DeployWorkflowResponse, error) {
	req := &runnerv1.DeployWorkflowRequest{PackageDigest: built.Digest, CatchUp: catchUp}
	return withPackage(s, built, runnerv1.NewWorkflowServiceClient(s.conn).DeployWorkflow, req)
}

// withPackage makes a call that names a package, and uploads that only if the server lacks it.
func withPackage[Req, Resp any](
	s *session, built *bundle.Result, call func(context.Context, Req, ...grpc.CallOption) (*Resp, error), req Req,
) (*Resp, error) {
	if resp, err := call(s.ctx, req); !fault.Is(err, fault.PackageMissing) {
		return resp, err
	}
	upload, err := artifactv1.NewPackageServiceClient(s.conn).UploadPackage(s.ctx)
	if err != nil {
		return nil, err
	}
	sent := progress.NewTransfer(os.Stderr, "Uploading "+built.Descriptor.Slug, int64(len(built.Archive)))
	defer sent.Close()
	err = rpc.SendChunks(io.TeeReader(bytes.NewReader(built.Archive), sent), func(chunk []byte) error {
		return upload.Send(&artifactv1.UploadPackageRequest{Chunk: chunk})
	})
	if err == nil || errors.Is(err, io.EOF) { // EOF: the server has answered early.
		_, err = upload.CloseAndRecv()
	}
	if err != nil {
		return nil, err
	}
	return call(s.ctx, req)
}

// plan gives the answer that deploy would.
func (s *session) plan(built *bundle.Result, catchUp runnerv1.CatchUp) (*runnerv1.DeployWorkflowResponse, error) {
	resp, err := runnerv1.NewWorkflowServiceClient(s.conn).GetWorkflow(s.ctx, &runnerv1.GetWorkflowRequest{Workflow: built.Descriptor.Slug})
	if err != nil && !fault.Is(err, fault.NotFound) {
		return nil, err
	}
	w := cmp.Or(resp.GetWorkflow(), &runnerv1.Workflow{Slug: built.Descriptor.Slug, Enabled: true})
	w.CatchUp = cmp.Or(catchUp, w.GetCatchUp(), runnerv1.CatchUp_CATCH_UP_SKIP)
	changed := w.GetReleaseTime() == nil || w.GetVersion().GetPackageDigest() != built.Digest
	if changed {
		w.Title, w.Description = built.Descriptor.Title, built.Descriptor.Description
		w.Version = &runnerv1.Version{Number: 1, PackageDigest: built.Digest}
		if versions := resp.GetVersions(); len(versions) > 0 && versions[0].GetPackageDigest() == built.Digest {
			w.Version = versions[0]
		} else if len(versions) > 0 {
			w.Version.Number += versions[0].GetNumber()
		}
	}
	return &runnerv1.DeployWorkflowResponse{Workflow: w, Changed: changed}, nil
}

// deployDir deploys a directory, for a run of it.
func (s *session) deployDir(dir, environment string, catchUp runnerv1.CatchUp) (runnable, error) {
	built, err := s.buildFor(dir, environment)
	if err != nil {
		return runnable{}, err
	}
	resp, err := s.deploy(built, catchUp)
	if resp.GetChanged() && environment != "" {
		note("%s, in every environment; only this run is in %s.", deployed(resp), environment)
	} else if resp.GetChanged() {
		note("%s", deployed(resp))
	}
	return runnable{resp.GetWorkflow().GetId(), resp.GetWorkflow().GetVersion().GetNumber()}, err
}

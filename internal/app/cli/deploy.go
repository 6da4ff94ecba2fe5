package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/bundle"
	"github.com/trestle-run/trestle/internal/app/cli/progress"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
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
		options.flags.Lookup("environment").Changed = false // It is for the deploy too.
		if name := options.anySet(); name != "" {
			return fault.New(fault.Validation, "--%s is for a run", name).WithHint("add --run")
		}
		built, err := s.buildFor(dirOf(args), options.environment)
		if err != nil {
			return err
		}
		deploy, would := s.deploy, ""
		if dryRun {
			deploy, would = s.plan, " (dry run: nothing was changed)"
		}
		resp, err := deploy(built, options.environment, catchUp)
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
	cmd.Flags().Lookup("environment").Usage = "release it to the environment with this `NAME` alone, and with --run run it there (default: the base)"
	return cmd
}

func deployed(resp *runnerv1.DeployWorkflowResponse) string {
	slug, version, environment := resp.GetWorkflow().GetSlug(), resp.GetRelease().GetVersion(), resp.GetRelease().GetEnvironment()
	if resp.GetChanged() {
		return fmt.Sprintf("Deployed %s%s, version %d", slug, in(environment), version)
	}
	return fmt.Sprintf("%s is unchanged%s at version %d", slug, in(environment), version)
}

func (s *session) deploy(built *bundle.Result, environment string, catchUp runnerv1.CatchUp) (*runnerv1.DeployWorkflowResponse, error) {
	s.warnOfChannels(built.Descriptor)
	req := &runnerv1.DeployWorkflowRequest{PackageDigest: built.Digest, Environment: environment, CatchUp: catchUp}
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
func (s *session) plan(built *bundle.Result, environment string, catchUp runnerv1.CatchUp) (*runnerv1.DeployWorkflowResponse, error) {
	resp, err := runnerv1.NewWorkflowServiceClient(s.conn).GetWorkflow(s.ctx, &runnerv1.GetWorkflowRequest{Workflow: built.Descriptor.Slug})
	if err != nil && !fault.Is(err, fault.NotFound) {
		return nil, err
	}
	w := cmp.Or(resp.GetWorkflow(), &runnerv1.Workflow{Slug: built.Descriptor.Slug, Enabled: true})
	w.CatchUp = cmp.Or(catchUp, w.GetCatchUp(), runnerv1.CatchUp_CATCH_UP_SKIP)
	if descriptor.IsBase(environment) {
		environment = ""
	}
	own, version := releaseIn(w, environment), plannedVersion(resp, environment, built.Digest)
	if own.GetVersion() == version.GetNumber() {
		return &runnerv1.DeployWorkflowResponse{Workflow: w, Release: own}, nil
	}
	if environment == "" || w.GetReleaseTime() == nil {
		w.Title, w.Description, w.Version = built.Descriptor.Title, built.Descriptor.Description, version
	}
	release := &runnerv1.Release{Environment: environment, Version: version.GetNumber(), Action: "deploy", Current: true}
	return &runnerv1.DeployWorkflowResponse{Workflow: w, Changed: true, Release: release}, nil
}

// plannedVersion is the version that a package would be: a released one, the newest, or else a new one.
func plannedVersion(found *runnerv1.GetWorkflowResponse, environment, digest string) *runnerv1.Version {
	versions, w := found.GetVersions(), found.GetWorkflow()
	planned := &runnerv1.Version{Number: 1, PackageDigest: digest}
	for i, v := range versions {
		if i == 0 {
			planned.Number += v.GetNumber()
		}
		released := slices.ContainsFunc(w.GetReleases(), func(r *runnerv1.Release) bool { return r.GetVersion() == v.GetNumber() })
		if v.GetPackageDigest() != digest || i > 0 && !released {
			continue
		}
		if planned = v; v.GetNumber() == releaseIn(w, environment).GetVersion() {
			break
		}
	}
	return planned
}

// deployDir deploys a directory, for a run of it.
func (s *session) deployDir(dir, environment string, catchUp runnerv1.CatchUp) (runnable, error) {
	built, err := s.buildFor(dir, environment)
	if err != nil {
		return runnable{}, err
	}
	s.offerBuilt(dir, built)
	resp, err := s.deploy(built, environment, catchUp)
	if resp.GetChanged() {
		note("%s", deployed(resp))
	}
	return runnable{resp.GetWorkflow().GetId(), resp.GetRelease().GetVersion()}, err
}

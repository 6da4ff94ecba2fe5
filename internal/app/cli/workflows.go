package cli

import (
	"bytes"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/archive"
)

func workflowsCommand() *cobra.Command {
	setEnabled := func(verb, short string, enabled bool) *cobra.Command {
		return remote(verb+" WORKFLOW", short, func(s *session, args []string) error {
			_, err := runnerv1.NewWorkflowServiceClient(s.conn).SetWorkflowEnabled(s.ctx, &runnerv1.SetWorkflowEnabledRequest{Workflow: args[0], Enabled: enabled})
			return done(err, "%s is %sd.", args[0], verb)
		})
	}
	remove := destructive(remote("delete WORKFLOW", "Delete a workflow with its versions and runs", func(s *session, args []string) error {
		_, err := runnerv1.NewWorkflowServiceClient(s.conn).DeleteWorkflow(s.ctx, &runnerv1.DeleteWorkflowRequest{Workflow: args[0]})
		return done(err, "Deleted %s.", args[0])
	}), "delete the workflow %s with its versions and runs")
	return group("workflows", "Manage deployed workflows", listWorkflowsCommand, showWorkflowCommand(), remove,
		setEnabled("enable", "Allow new runs", true), setEnabled("disable", "Refuse new runs; accepted ones go on", false))
}

func state(w *runnerv1.Workflow) string {
	if w.GetEnabled() {
		return "enabled"
	}
	return "disabled"
}

func deployTime(w *runnerv1.Workflow) string {
	if w.GetReleaseTime() == nil && len(w.GetReleases()) > 0 {
		return "not to the base"
	}
	if w.GetReleaseTime() == nil {
		return "never"
	}
	return show.Time(w.GetReleaseTime())
}

func (s *session) allWorkflows() ([]*runnerv1.Workflow, error) {
	return paged(math.MaxUint32, func(size uint32, token string) ([]*runnerv1.Workflow, string, error) {
		resp, err := runnerv1.NewWorkflowServiceClient(s.conn).ListWorkflows(s.ctx, &runnerv1.ListWorkflowsRequest{PageSize: size, PageToken: token})
		return resp.GetWorkflows(), resp.GetNextPageToken(), err
	})
}

func listWorkflowsCommand() *cobra.Command {
	var quiet bool
	cmd := withJSON(remote("list [TEXT]", "List the workflows, or those with TEXT in their slug or title", func(s *session, args []string) error {
		all, err := s.allWorkflows()
		if err != nil {
			return err
		}
		none := "No workflows. `trestle deploy DIR` adds one."
		if len(args) > 0 {
			none = fmt.Sprintf("No workflow has %q in its slug or title.", args[0])
			all = slices.DeleteFunc(all, func(w *runnerv1.Workflow) bool {
				return !strings.Contains(strings.ToLower(w.GetSlug()+"\n"+w.GetTitle()), strings.ToLower(args[0]))
			})
		}
		if quiet {
			for _, w := range all {
				fmt.Println(w.GetSlug())
			}
			return nil
		}
		return listing(s.cmd, all, nil, none, "SLUG TITLE VERSION STATE DEPLOYED RELEASES", func(w *runnerv1.Workflow) []string {
			return []string{w.GetSlug(), w.GetTitle(), fmt.Sprint(w.GetVersion().GetNumber()), state(w), deployTime(w), releasedVersions(w)}
		})
	}))
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only the slugs")
	cmd.MarkFlagsMutuallyExclusive("quiet", "json")
	return cmd
}

func showWorkflowCommand() *cobra.Command {
	var source bool
	cmd := withJSON(remote("show WORKFLOW", "Show a workflow with its descriptor, schemas and README", func(s *session, args []string) error {
		resp, err := runnerv1.NewWorkflowServiceClient(s.conn).GetWorkflow(s.ctx, &runnerv1.GetWorkflowRequest{Workflow: args[0]})
		if err != nil {
			return err
		}
		w, v := resp.GetWorkflow(), resp.GetWorkflow().GetVersion()
		if source {
			return s.printSource(v.GetPackageDigest())
		}
		return result(s.cmd, resp, nil, func() error {
			fields := []string{"Workflow", w.GetSlug() + " (" + w.GetId() + ")", "Title", w.GetTitle(), "About", w.GetDescription(), "State", state(w),
				"Version", fmt.Sprintf("%d, deployed %s", v.GetNumber(), deployTime(w)), "Package", v.GetPackageDigest(), "Releases", releasedVersions(w)}
			for _, schedule := range resp.GetSchedules() {
				fields = append(fields, "Schedule", rule(schedule)+in(schedule.GetEnvironment())+"; next: "+nextTimes(schedule, 3))
			}
			if len(resp.GetSchedules()) > 0 {
				fields = append(fields, "Catch-up", show.Enum(w.GetCatchUp()))
			}
			err := show.Fields(os.Stdout, fields...)
			fmt.Printf("\n%s\n\n", show.Text(show.Indent(resp.GetDescriptorJson())))
			printSchema("Input", resp.GetSignature().GetInput())
			printSchema("Output", resp.GetSignature().GetOutput())
			fmt.Print(show.Text(resp.GetReadme()))
			return err
		})
	}))
	cmd.Flags().BoolVar(&source, "source", false, "print the current version's files")
	cmd.MarkFlagsMutuallyExclusive("source", "json")
	return cmd
}

func printSchema(side string, schema *runnerv1.Schema) {
	if schema == nil {
		return
	}
	origin := "declared, and enforced"
	if schema.GetDerived() {
		origin = "derived from the types of run, and not enforced"
	}
	fmt.Printf("%s (%s):\n%s\n\n", side, origin, show.Text(show.Indent(schema.GetJson())))
}

func (s *session) printSource(digest string) error {
	download, err := artifactv1.NewPackageServiceClient(s.conn).DownloadPackage(s.ctx, &artifactv1.DownloadPackageRequest{Digest: digest})
	if err != nil {
		return err
	}
	tgz, err := io.ReadAll(io.LimitReader(rpc.ChunkReader(download.Recv), archive.MaxArchiveBytes+1))
	if err != nil {
		return err
	}
	contents, err := archive.Inspect(bytes.NewReader(tgz))
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "trestle-source-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := archive.Extract(bytes.NewReader(tgz), dir); err != nil {
		return err
	}
	for _, name := range contents.Files {
		text, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		if !utf8.Valid(text) {
			text = fmt.Appendf(nil, "(%d bytes, not text)\n", len(text))
		}
		fmt.Printf("==> %s <==\n%s\n", show.Line(name), show.Text(string(text)))
	}
	return nil
}

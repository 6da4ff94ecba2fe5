package cli

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/typegen"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

func typesCommand() *cobra.Command {
	var language, out, environment string
	cmd := remote("types", "Write TypeScript or Python types for the org's workflows", func(s *session, _ []string) error {
		write, err := typeWriter(language, out)
		if err != nil {
			return err
		}
		workflows, err := s.signatures(environment)
		if err != nil {
			return err
		}
		if out == "" {
			_, err = fmt.Print(write(workflows))
			return err
		}
		if err := renameio.WriteFile(out, []byte(write(workflows)), 0o644); err != nil {
			return fault.New(fault.Validation, "cannot write %s: %v", out, err).WithHint("name a file in an existing directory with --out")
		}
		return done(nil, "Wrote %s. Workflows: %d.", out, len(workflows))
	})
	cmd.Flags().StringVar(&language, "language", "", "typescript or python (default: python for a .py file, and else typescript)")
	cmd.Flags().StringVarP(&out, "out", "o", "", "write to this `FILE`, and not to standard output")
	cmd.Flags().StringVar(&environment, "environment", "", "take the versions that this environment runs (default: the base)")
	return cmd
}

func typeWriter(language, out string) (func([]typegen.Workflow) string, error) {
	implied := map[string]string{".py": "python", ".ts": "typescript", ".mts": "typescript"}[filepath.Ext(out)]
	language = cmp.Or(language, implied, "typescript")
	write := map[string]func([]typegen.Workflow) string{"typescript": typegen.TypeScript, "python": typegen.Python}[language]
	if write == nil {
		return nil, fault.New(fault.Validation, "there are no types for the language %q", language).WithHint("choose typescript or python")
	}
	if implied != "" && implied != language {
		return nil, fault.New(fault.Validation, "%s is no name for a %s file", out, language).WithHint("change --out, or leave out --language")
	}
	return write, nil
}

// signatures lists the workflows that an environment runs.
func (s *session) signatures(environment string) (all []typegen.Workflow, err error) {
	workflows, err := paged(math.MaxUint32, func(size uint32, token string) ([]*runnerv1.Workflow, string, error) {
		req := &runnerv1.ListWorkflowsRequest{PageSize: size, PageToken: token, Signatures: true, Environment: environment}
		resp, err := runnerv1.NewWorkflowServiceClient(s.conn).ListWorkflows(s.ctx, req)
		return resp.GetWorkflows(), resp.GetNextPageToken(), err
	})
	for _, w := range workflows {
		if signed := w.GetSignature(); signed != nil {
			all = append(all, typegen.Workflow{
				Slug: w.GetSlug(), Description: cmp.Or(signed.GetDescription(), signed.GetTitle()),
				Input: signed.GetInput().GetJson(), Output: signed.GetOutput().GetJson(),
			})
		}
	}
	return all, err
}

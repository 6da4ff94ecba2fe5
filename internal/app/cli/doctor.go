package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/app/doctor"
	"github.com/trestle-run/trestle/internal/app/serve"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/settings"
)

func doctorCommand() *cobra.Command {
	var t target
	var callModel bool
	var timeout time.Duration
	cmd := withJSON(&cobra.Command{Use: "doctor [CHECK...]", Short: "Check Node, the sandbox, Chromium, the model route and the back ends", Args: cobra.OnlyValidArgs})
	t.bind(cmd)
	cmd.Flags().BoolVar(&callModel, "call-model", false, "also ask the model for one short reply, which is paid for")
	cmd.Flags().DurationVar(&timeout, "timeout", 30*time.Second, "how long the checks may take")

	// The services' other settings would crowd the help, and still come from their variables.
	machine, backends := pflag.NewFlagSet("", pflag.ContinueOnError), pflag.NewFlagSet("", pflag.ContinueOnError)
	checks := slices.Concat(serve.MachineChecks(machine, &callModel), []doctor.Check{t.serverCheck()}, serve.BackendChecks(backends))
	for _, name := range []string{"node", "sandbox", "work-dir", "chromium", "model"} {
		cmd.Flags().AddFlag(machine.Lookup(name))
	}
	cmd.Flags().AddFlagSet(backends)
	machine.AddFlagSet(backends)
	for _, check := range checks {
		cmd.ValidArgs = append(cmd.ValidArgs, check.Name)
	}
	cmd.Long = cmd.Short + ".\n\nThe checks are " + strings.Join(cmd.ValidArgs, ", ") + ".\n" +
		"Name some to run only those; a warning or a skip is then a failure too. Settings come from TRESTLE_* variables, as for the services."

	cmd.RunE = func(_ *cobra.Command, named []string) error {
		if err := settings.FromEnv(machine); err != nil {
			return err
		}
		if len(named) > 0 {
			checks = slices.DeleteFunc(checks, func(c doctor.Check) bool { return !slices.Contains(named, c.Name) })
		}
		switch {
		case timeout <= 0:
			return fault.New(fault.Validation, "--timeout must be above 0")
		case callModel && len(named) > 0 && !slices.Contains(named, "model"):
			return fault.New(fault.Validation, "--call-model is for the check \"model\"").WithHint("name that too")
		}
		results := doctor.Run(cmd.Context(), checks, timeout, len(named) > 0)
		if err := cmd.Context().Err(); err != nil {
			return err
		}
		return printResults(cmd, results)
	}
	return cmd
}

func printResults(cmd *cobra.Command, results []doctor.Result) (err error) {
	healthy := !slices.ContainsFunc(results, func(r doctor.Result) bool { return r.Status == doctor.Failed })
	if wantsJSON(cmd) {
		err = json.NewEncoder(os.Stdout).Encode(map[string]any{"ok": healthy, "checks": results})
	} else {
		var rows [][]string
		for _, r := range results {
			rows = append(rows, []string{string(r.Status), r.Name, strings.Join(strings.Fields(r.Detail), " ")})
			if r.Status == doctor.Failed || r.Status == doctor.Warning {
				rows = append(rows, []string{" ", " ", "fix: " + r.Fix})
			}
		}
		err = show.Table(os.Stdout, rows)
	}
	if err == nil && !healthy {
		return exitFailed
	}
	return err
}

// serverCheck reads from each service that stores something, on the server that
// any other command would use. With none, that tries the embedded back ends.
func (t *target) serverCheck() doctor.Check {
	const fix = "set TRESTLE_DATA_DIR to a directory of your own on a disk with room; if a server is running, see its log"
	return doctor.Check{Name: "server", Fix: fix, Run: func(ctx context.Context) (string, error) {
		bounded := &cobra.Command{}
		bounded.SetContext(ctx)
		s, err := t.open(bounded)
		if err != nil {
			return "", err
		}
		defer s.close()
		found, err := s.describeServer(t.dataDir)
		return found, s.explain(err)
	}}
}

func (s *session) describeServer(dataDir string) (string, error) {
	providers, err := authv1.NewInferenceServiceClient(s.conn).ListProviders(s.ctx, &authv1.ListProvidersRequest{})
	if err != nil {
		return "", err
	}
	if _, err := s.artifacts().ListArtifacts(s.ctx, &artifactv1.ListArtifactsRequest{PageSize: 1}); err != nil {
		return "", err
	}
	workers, err := runnerv1.NewWorkerServiceClient(s.conn).ListWorkers(s.ctx, &runnerv1.ListWorkersRequest{})
	if err != nil {
		return "", err
	}
	found := "none is running, so each command starts its own; the data in " + dataDir + " is usable"
	if s.own == nil {
		if !slices.ContainsFunc(workers.GetWorkers(), (*runnerv1.Worker).GetOnline) {
			return "", doctor.Warn(fault.New(fault.Unavailable, "%s has no worker online, so runs stay queued", s.url).WithHint("start one with `trestle worker`"))
		}
		found = s.url + " answers and has a worker; runs there use its machines and model, not this shell's"
	}
	for _, p := range providers.GetProviders() {
		if p.GetIsDefault() {
			found += fmt.Sprintf("; the org's provider %q goes before TRESTLE_MODEL", p.GetName())
		}
	}
	return found, nil
}

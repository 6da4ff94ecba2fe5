package cli

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/app/serve"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
)

// server is a command all of whose flags are TRESTLE_* variables too.
func server(use, short string, bind func(*pflag.FlagSet) func(*cobra.Command, []string) error) *cobra.Command {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	run := bind(flags)
	cmd := command(use, short, func(cmd *cobra.Command, args []string) error {
		if err := settings.FromEnv(flags); err != nil {
			return err
		}
		return run(cmd, args)
	})
	cmd.Long = short + ".\n\nEvery flag is also a variable: --some-flag is " + settings.Variable("some-flag") + "."
	cmd.Flags().AddFlagSet(flags)
	return cmd
}

func part(name, short string, bind func(*pflag.FlagSet) serve.Part) *cobra.Command {
	return server(name, short, func(f *pflag.FlagSet) func(*cobra.Command, []string) error {
		run := bind(f)
		return func(cmd *cobra.Command, _ []string) error { return run(cmd.Context()) }
	})
}

func serveCommand() *cobra.Command {
	cmd := command("serve", "Run one service of the mesh", func(cmd *cobra.Command, _ []string) error {
		cmd.SetOut(cmd.ErrOrStderr())
		_ = cmd.Usage()
		return exitUsage
	})
	for _, service := range serve.Services {
		cmd.AddCommand(part(service.Name, service.Summary, service.Flags))
	}
	return cmd
}

func workerCommand() *cobra.Command {
	return part("worker", "Execute runs, inside the mesh or through its gateway", serve.Worker)
}

func devCommand() *cobra.Command {
	var watch devWatch
	cmd := server("dev [DIR]...", "Run every service and a worker in one process", func(f *pflag.FlagSet) func(*cobra.Command, []string) error {
		var config embedded.Config
		logs := telemetry.LogConfig{Level: "info", Format: "text"}
		config.Flags(f)
		logs.Flags(f)
		dataDirFlag(f, &config.DataDir)
		f.StringVar(&config.Listen, "listen", "127.0.0.1:7420", "`ADDRESS` to serve on")
		config.Worker.DrainTimeout = 3 * time.Second // Someone is waiting at the terminal.
		f.Lookup("drain-timeout").DefValue = config.Worker.DrainTimeout.String()

		return func(cmd *cobra.Command, dirs []string) (err error) {
			if err := watch.open(dirs, config); err != nil {
				return err
			}
			if config.DataDir, err = filepath.Abs(config.DataDir); err != nil {
				return err
			}
			log, exporters, err := observe(cmd.Context(), logs)
			if err != nil {
				return err
			}
			defer exporters.Flush()
			if atTerminal() {
				config.Worker.ConsentAtStart = func(why string) bool {
					note("There is no sandbox here, as %s.\nLet models run commands, which can then reach all that you can? [y/N]", why)
					answer, _, _ := stdin().line(cmd.Context())
					return slices.Contains([]string{"y", "yes"}, strings.ToLower(strings.TrimSpace(answer)))
				}
			}
			ctx, stop := context.WithCancel(cmd.Context())
			defer watch.running.Wait()
			defer stop()
			return embedded.Dev(cmd.Context(), config, exporters.Metrics, log, func(server embedded.Server, signInURL string) {
				note("Trestle is ready at %s\nCommands find it by themselves. For other clients, the key is in %s.\nDashboard: %s",
					server.URL, filepath.Join(config.DataDir, "server.json"), signInURL)
				watch.start(ctx, cmd, server, config.DataDir)
			})
		}
	})
	cmd.Flags().BoolVar(&watch.wanted, "watch", false, "deploy each DIR, or the current one, now and after each save; this flag has no variable")
	return cmd
}

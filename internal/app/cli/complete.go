package cli

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/trestle-run/trestle/examples"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
)

// completionPatience is how long a Tab may hold up the shell.
const completionPatience = 3 * time.Second

// completeRemote completes what a server knows. Arguments go by their names in
// cmd.Use, so a new command needs nothing more.
func (t *target) completeRemote(cmd *cobra.Command) {
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		switch argumentName(cmd, len(args)) {
		case "WORKFLOW":
			return t.suggest(cmd, typed, (*session).slugs), cobra.ShellCompDirectiveNoFileComp
		case "RUN", "ID|RUN":
			return t.suggest(cmd, typed, (*session).recentRuns), cobra.ShellCompDirectiveNoFileComp
		case "DIR|SLUG":
			// Shells offer paths only when there is no other suggestion.
			return t.suggest(cmd, typed, (*session).slugs), cobra.ShellCompDirectiveDefault
		}
		return completeLocal(cmd, args, typed)
	}
	targets[cmd] = t
}

// targets lets completeFlags find a command's server once it has all its flags.
var targets = map[*cobra.Command]*target{}

func completeLocal(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if argumentName(cmd, len(args)) == "DIR" {
		return nil, cobra.ShellCompDirectiveFilterDirs
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

func argumentName(cmd *cobra.Command, i int) string {
	if names := strings.Fields(cmd.Use)[1:]; i < len(names) {
		return strings.Trim(names[i], "[]")
	}
	return ""
}

// completeFlags completes the flags that mean the same in every command under cmd.
func completeFlags(cmd *cobra.Command) {
	// Registering fails only for a flag that the command lacks.
	_ = cmd.RegisterFlagCompletionFunc("template", cobra.FixedCompletions(examples.Names(), cobra.ShellCompDirectiveNoFileComp))
	if t := targets[cmd]; t != nil {
		for flag, list := range map[string]func(*session) []string{"workflow": (*session).slugs, "environment": (*session).environmentNames} {
			_ = cmd.RegisterFlagCompletionFunc(flag, func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
				return t.suggest(cmd, typed, list), cobra.ShellCompDirectiveNoFileComp
			})
		}
	}
	for _, sub := range cmd.Commands() {
		completeFlags(sub)
	}
}

// suggest gives nothing on any failure, and never makes a data directory.
func (t *target) suggest(cmd *cobra.Command, typed string, list func(*session) []string) (matching []string) {
	if strings.ContainsAny(typed, "./~") || t.settle() != nil {
		return nil
	}
	if server, _ := t.find(); server.URL == "" {
		if _, err := os.Stat(filepath.Join(t.dataDir, "owner.key")); err != nil {
			return nil
		}
	}
	ctx, cancel := context.WithTimeout(cmd.Root().Context(), completionPatience)
	defer cancel()
	cmd.SetContext(ctx)
	s, err := t.open(cmd)
	if err != nil {
		return nil
	}
	defer s.close()
	for _, candidate := range list(s) {
		if strings.HasPrefix(candidate, typed) {
			matching = append(matching, candidate)
		}
	}
	return matching
}

func (s *session) slugs() (slugs []string) {
	all, _ := s.allWorkflows()
	for _, w := range all {
		slugs = append(slugs, w.GetSlug())
	}
	return slugs
}

func (s *session) recentRuns() (ids []string) {
	resp, _ := runnerv1.NewRunServiceClient(s.conn).ListRuns(s.ctx, &runnerv1.ListRunsRequest{PageSize: 20})
	for _, run := range resp.GetRuns() {
		ids = append(ids, cobra.CompletionWithDesc(run.GetId(), run.GetWorkflow()+", "+show.Enum(run.GetStatus())))
	}
	return ids
}

func (s *session) environmentNames() (names []string) {
	resp, _ := authv1.NewEnvironmentServiceClient(s.conn).ListEnvironments(s.ctx, &authv1.ListEnvironmentsRequest{})
	for _, e := range resp.GetEnvironments() {
		names = append(names, e.GetName())
	}
	return names
}

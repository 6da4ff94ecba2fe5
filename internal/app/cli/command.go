package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// command takes its arguments from use: one for each word after the first, and
// those in brackets may be left out. The last may be repeated if it ends in dots.
func command(use, short string, run func(cmd *cobra.Command, args []string) error) *cobra.Command {
	names := strings.Fields(use)[1:]
	return &cobra.Command{Use: use, Short: short, RunE: run, ValidArgsFunction: completeLocal, Args: func(cmd *cobra.Command, args []string) error {
		switch {
		case len(args) > len(names) && cmd.HasSubCommands():
			return fmt.Errorf("%s has no command %q", cmd.CommandPath(), args[0])
		case len(args) > len(names) && !strings.HasSuffix(use, "..."):
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		case len(args) < len(names) && names[len(args)][0] != '[':
			return fmt.Errorf("%s is missing", names[len(args)])
		}
		return nil
	}}
}

// remote is a command that talks to a server.
func remote(use, short string, run func(s *session, args []string) error) *cobra.Command {
	return remoteWith(use, short, nil, run)
}

// remoteWith is remote for a command that has more to say about the services which it may start for itself.
func remoteWith(use, short string, configure func(*embedded.Config), run func(s *session, args []string) error) *cobra.Command {
	target := target{configure: configure}
	cmd := command(use, short, func(cmd *cobra.Command, args []string) error {
		s, err := target.open(cmd)
		if err != nil {
			return err
		}
		defer s.close()
		return s.explain(run(s, args))
	})
	target.bind(cmd)
	target.completeRemote(cmd)
	return cmd
}

// group makes a bare group list, as its list command does.
func group(name, short string, list func() *cobra.Command, others ...*cobra.Command) *cobra.Command {
	bare := list()
	bare.Use, bare.Short = name+strings.TrimPrefix(bare.Use, "list"), short
	bare.AddCommand(append(others, list())...)
	return bare
}

func withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().Bool("json", false, "print JSON")
	return cmd
}

func wantsJSON(cmd *cobra.Command) bool {
	set, _ := cmd.Flags().GetBool("json") // False if there is no such flag.
	return set
}

// destructive makes a command need --yes, and say what it would do without.
func destructive(cmd *cobra.Command, effect string) *cobra.Command {
	yes := cmd.Flags().BoolP("yes", "y", false, "go ahead")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if *yes {
			return nil
		}
		return fault.New(fault.Validation, "this would "+effect, args[0]).WithHint("add --yes to go ahead")
	}
	return cmd
}

// note tells the person what happened, outside the command's result.
func note(format string, args ...any) {
	fmt.Fprintln(os.Stderr, show.Text(fmt.Sprintf(format, args...)))
}

// listing prints a call's items, unless it failed, as a JSON array or as a table
// whose columns are the words of header. With no items it notes none.
func listing[T proto.Message](cmd *cobra.Command, items []T, err error, none, header string, row func(T) []string, unread ...protoreflect.Name) error {
	if err != nil {
		return err
	}
	if wantsJSON(cmd) {
		encoded := make([]string, len(items))
		for i, item := range items {
			encoded[i] = show.JSON(item, unread...)
		}
		_, err := fmt.Printf("[%s]\n", strings.Join(encoded, ","))
		return err
	}
	if len(items) == 0 {
		note("%s", none)
		return nil
	}
	rows := [][]string{strings.Fields(header)}
	for _, item := range items {
		rows = append(rows, row(item))
	}
	return show.Table(os.Stdout, rows)
}

// result prints a call's answer, unless it failed: as JSON if asked, and otherwise with plain.
func result(cmd *cobra.Command, m proto.Message, err error, plain func() error, unread ...protoreflect.Name) error {
	if err != nil {
		return err
	}
	if !wantsJSON(cmd) {
		return plain()
	}
	_, err = fmt.Println(show.JSON(m, unread...))
	return err
}

// paged collects up to limit items of a paged list.
func paged[T any](limit uint32, page func(size uint32, token string) ([]T, string, error)) (all []T, err error) {
	if limit == 0 {
		return nil, fault.New(fault.Validation, "--limit must be at least 1")
	}
	for token := ""; ; {
		var items []T
		if items, token, err = page(min(1000, limit-uint32(len(all))), token); err != nil {
			return nil, err
		}
		if all = append(all, items...); token == "" || uint32(len(all)) >= limit {
			return all, nil
		}
	}
}

// done notes a success, and passes on a failure.
func done(err error, format string, args ...any) error {
	if err == nil {
		note(format, args...)
	}
	return err
}

func showOnce(what, token string) error {
	note("%s, which is shown only this once:", what)
	_, err := fmt.Println(token)
	return err
}

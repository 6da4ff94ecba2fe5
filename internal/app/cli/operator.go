package cli

import (
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/app/cli/show"
	"github.com/trestle-run/trestle/internal/app/serve"
	"github.com/trestle-run/trestle/internal/platform/certs"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

func certsCommand() *cobra.Command {
	var hosts []string
	var days uint16
	cmd := command("certs DIR", "Make or renew the mesh's authority and certificates", func(_ *cobra.Command, args []string) error {
		if days == 0 {
			return fault.New(fault.Validation, "--days must be at least 1")
		}
		if err := certs.Write(args[0], hosts, time.Duration(days)*24*time.Hour); err != nil {
			return err
		}
		note("Wrote a directory for each part of the mesh in %s, good for %d days. Give each part only its own.", args[0], days)
		return nil
	})
	cmd.Flags().StringSliceVar(&hosts, "host", nil, "also make a certificate for the gateway's public port, with this `NAME` or address")
	cmd.Flags().Uint16Var(&days, "days", 365, "how long the certificates last")
	return cmd
}

// operator is a command that calls the auth service with the operator's certificate.
func operator(use, short string, run func(*cobra.Command, authv1.OrgServiceClient, []string) error) *cobra.Command {
	return withJSON(server(use, short, func(f *pflag.FlagSet) func(*cobra.Command, []string) error {
		peers := serve.NewPeers(f, rpc.Operator, rpc.Auth)
		return func(cmd *cobra.Command, args []string) error {
			if err := peers.Dial(rpc.Operator); err != nil {
				return err
			}
			return run(cmd, authv1.NewOrgServiceClient(peers.Conns[rpc.Auth]), args)
		}
	}))
}

func orgsCommand() *cobra.Command {
	list := func() *cobra.Command {
		return operator("list", "List the orgs", func(cmd *cobra.Command, orgs authv1.OrgServiceClient, _ []string) error {
			resp, err := orgs.ListOrgs(cmd.Context(), &authv1.ListOrgsRequest{})
			return listing(cmd, resp.GetOrgs(), err, "No orgs. `trestle orgs create NAME` makes one.", "NAME ID CREATED", func(o *authv1.Org) []string {
				return []string{o.GetName(), o.GetId(), show.Time(o.GetCreateTime())}
			})
		})
	}
	create := operator("create NAME", "Make an org and print its first owner key", func(cmd *cobra.Command, orgs authv1.OrgServiceClient, args []string) error {
		resp, err := orgs.CreateOrg(cmd.Context(), &authv1.CreateOrgRequest{Name: args[0]})
		return result(cmd, resp, err, func() error { return showOnce("The owner key of "+args[0], resp.GetToken()) })
	})
	key := operator("key NAME", "Print a new owner key for an org", func(cmd *cobra.Command, orgs authv1.OrgServiceClient, args []string) error {
		resp, err := orgs.CreateOwnerKey(cmd.Context(), &authv1.CreateOwnerKeyRequest{Org: args[0]})
		return result(cmd, resp, err, func() error { return showOnce("A new owner key of "+args[0], resp.GetToken()) })
	})
	return group("orgs", "Manage the mesh's orgs, with the operator's certificate", list, create, key)
}

package cli

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
)

func TestSSOSetChangesOnlyWhatItNames(t *testing.T) {
	const client = `issuer: "https://login.example" client_id: "c" `
	const ops, domain = `group_roles: {key: "ops" value: ROLE_ADMIN} `, `domains: "a.example" `
	for _, c := range []struct{ flag, want, refusal string }{
		{flag: "--issuer= https://login.example\r\n", want: ops + domain},
		{flag: "--group=cn=Dev Team,dc=example = Member", want: ops + domain + `group_roles: {key: "cn=Dev Team,dc=example" value: ROLE_MEMBER}`},
		{flag: "--group=ops=None", want: domain},
		{flag: "--domain=@b.example, c.example", want: ops + `domains: ["b.example", "c.example"]`},
		{flag: "--domain=", want: ops},
		{flag: "--lifetime=2d", want: ops + domain + `lifetime: {seconds: 172800}`},
		{flag: "--group=OPS=none", refusal: "letter case"},
		{flag: "--group=ops", refusal: "NAME=ROLE"},
		{flag: "--default-role=root", refusal: "viewer, member, admin, owner"},
	} {
		var given ssoFlags
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		given.bind(flags)
		got, want := &authv1.Sso{}, &authv1.Sso{}
		for _, err := range []error{
			flags.Parse([]string{c.flag}), prototext.Unmarshal([]byte(client+ops+domain), got), prototext.Unmarshal([]byte(client+c.want), want),
		} {
			if err != nil {
				t.Fatal(err)
			}
		}
		err := given.apply(flags, got)
		if c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal)) || c.refusal == "" && (err != nil || !proto.Equal(got, want)) {
			t.Errorf("%q gives %v, %v", c.flag, got, err)
		}
	}
}

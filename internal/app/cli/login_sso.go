package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"

	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
)

var (
	loginCodePattern = regexp.MustCompile(`^[A-Z2-7]{26,}$`)
	errLoginCode     = fault.New(fault.Unauthorized, "that is not the code for this login").
				WithHint("run `trestle login --sso` again, open its new link, and paste the code that the page ends with")
)

// browserToken gets a person's token by way of a browser, which may be on another
// machine. The code travels from the browser to the terminal by hand, so someone
// who sends a person such a link gains nothing by their opening it.
func browserToken(ctx context.Context, server embedded.Server) (string, error) {
	conn, err := rpc.DialGateway(server.URL, server.CAFile) // A bad address should fail before the trip.
	if err != nil {
		return "", err
	}
	_ = conn.Close()
	secret := rand.Text()
	link := server.URL + "/#/login/" + access.Challenge(secret)
	note("Open this link in a browser, on any machine, and sign in:\n\n  %s\n", link)
	openBrowser(link)
	fmt.Fprint(os.Stderr, "Paste the code that it shows: ")
	typed, _, err := stdin().line(ctx)
	if !atTerminal() {
		fmt.Fprintln(os.Stderr)
	}
	if err != nil {
		return "", err
	}
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	code := strings.ToUpper(strings.TrimSpace(typed))
	if !loginCodePattern.MatchString(code) {
		return "", errLoginCode
	}
	return access.PersonToken(code, secret), nil
}

// openBrowser tries to, if the person sits at this machine. The link is printed anyway.
func openBrowser(link string) {
	program, hasScreen := "xdg-open", os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != ""
	if runtime.GOOS == "darwin" {
		program, hasScreen = "open", true
	}
	if hasScreen && atTerminal() && os.Getenv("SSH_CONNECTION") == "" {
		go func() { _ = exec.Command(program, link).Run() }()
	}
}

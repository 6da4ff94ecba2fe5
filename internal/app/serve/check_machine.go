package serve

import (
	"context"
	"os"
	"os/exec"
	"runtime"

	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/app/doctor"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/services/agentloop"
	"github.com/trestle-run/trestle/services/computer"
	"github.com/trestle-run/trestle/services/computer/chromium"
	"github.com/trestle-run/trestle/worker"
)

// MachineChecks try what runs need of this machine, with the settings of the
// worker, agentloop and computer, which it registers.
func MachineChecks(f *pflag.FlagSet, callModel *bool) []doctor.Check {
	// Where no sandbox exists there is nothing to mend, and a local run goes on without.
	work := worker.Config{Local: runtime.GOOS != "linux"}
	var loop agentloop.Config
	var screens computer.Config
	work.Flags(f)
	loop.Flags(f)
	screens.Flags(f)
	return []doctor.Check{
		{Name: "node", Fix: "install Node.js 20 or later", Run: func(ctx context.Context) (string, error) { return worker.CheckNode(ctx, work) }},
		{Name: "sandbox", Fix: "check --sandbox, and that you can write --work-dir", Run: func(ctx context.Context) (string, error) {
			found, err := worker.CheckSandbox(ctx, work)
			if found.Weakness != nil {
				err = doctor.Warn(found.Weakness)
			}
			return found.Kind, err
		}},
		{Name: "chromium", Fix: "check that you can write the temporary directory", Run: func(ctx context.Context) (string, error) {
			return checkChromium(ctx, screens.Chromium)
		}},
		{Name: "desktop", Fix: "install Xvfb and openbox, for example with `apt install xvfb openbox`", Run: checkDesktop},
		{Name: "model", Fix: "check TRESTLE_MODEL, and its provider's key and base URL", Run: func(ctx context.Context) (string, error) {
			err := agentloop.CheckRoute(ctx, loop, *callModel)
			switch {
			case loop.Model == "" && fault.Is(err, fault.ModelUnresolved) && !*callModel:
				return "", doctor.Warn(err)
			case *callModel:
				return loop.Model + " answered", err
			}
			return loop.Model + " is set up; --call-model tries it", err
		}},
	}
}

func checkChromium(ctx context.Context, named string) (string, error) {
	path, err := chromium.Find(named)
	if err != nil && named == "" {
		return "", doctor.Warn(fault.New(fault.Unsupported, "not found; only workflows that open a browser need it").WithHint("%s", fault.From(err).Hint))
	} else if err != nil {
		return "", err
	}
	dir, err := os.MkdirTemp("", "trestle-doctor-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	browser, err := chromium.Start(ctx, path, dir, func(chromium.Event) {})
	if err != nil {
		return "", err
	}
	defer browser.Close()
	var about struct{ Product string }
	err = browser.Call(ctx, "", "Browser.getVersion", nil, &about)
	return path + " (" + about.Product + ")", err
}

func checkDesktop(context.Context) (string, error) {
	for _, program := range []string{"Xvfb", "openbox"} {
		if _, err := exec.LookPath(program); err != nil {
			return "", doctor.Warn(fault.New(fault.Unsupported, "%s was not found; only workflows that open a desktop need it", program))
		}
	}
	return "Xvfb and openbox are installed", nil
}

package attempt

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/worker/internal/packages"
	"github.com/trestle-run/trestle/worker/internal/report"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/setup"
)

const (
	// ownSetup names the recipe of the descriptor's `setup`.
	ownSetup    = "setup"
	setupDirVar = "SETUP_DIR"
)

// knownRecipes spares a run the reading of its set-up's inputs.
var knownRecipes, _ = lru.New[packages.Key, []setup.Recipe](1000) // Fails only for a size below 1.

// recipesOf lists what must be set up for an unpacked package.
func recipesOf(d *descriptor.Descriptor, dir string, files []string) (recipes []setup.Recipe, err error) {
	if d.Setup.Run != "" {
		own := setup.Recipe{Name: ownSetup, Title: "the set-up", Run: d.Setup.Run, Secrets: d.Setup.Secrets, Egress: d.Setup.Egress}
		if own.Egress.Level == "" {
			own.Egress = d.Egress
		}
		if own.Egress.Level == "full" { // There the list concerns only models, and should not be part of the key.
			own.Egress.Allow = nil
		}
		if own, err = own.WithInputs(dir, setup.Match(d.Setup.Inputs, files)); err != nil {
			return nil, err
		}
		recipes = append(recipes, own)
	}
	if slices.Contains(files, archive.ModulesPlanFile) {
		npm, err := npmRecipe(dir)
		return append(recipes, npm), err
	}
	return recipes, nil
}

// getSetups gets the results that the package needs, which the attempt holds until it is cleaned up.
func (a *attempt) getSetups(ctx context.Context, d *descriptor.Descriptor) error {
	recipes, known := knownRecipes.Get(a.packageKey())
	if !known {
		err := a.readPackage(ctx, func(dir string, files []string) (err error) {
			recipes, err = recipesOf(d, dir, files)
			return err
		})
		if err != nil {
			return err
		}
		knownRecipes.Add(a.packageKey(), recipes)
	}
	for _, recipe := range recipes {
		secrets, err := a.env.only(recipe.Secrets)
		if err != nil {
			return err
		}
		result, err := a.Setups.Get(ctx, setup.Request{
			Recipe: recipe, Org: a.assignment.GetOrgId(), Environment: fmt.Sprint(a.env.name, " ", a.env.evaluation != nil),
			Make: func(ctx context.Context, dir string) (setup.Made, error) {
				return a.makeSetup(ctx, d, recipe, secrets, dir)
			},
			Say:   func(format string, args ...any) { a.reporter.Emit(report.Notice("SETUP", format, args...)) },
			Retry: a.Retry, Yield: a.slot.Yield, Regain: a.slot.Regain,
		})
		if err != nil {
			return err
		}
		a.setups = append(a.setups, result)
		a.mounts, a.mountsID = append(a.mounts, sandbox.Mount{Name: recipe.Name, Path: result.Dir}), a.mountsID+result.ID
	}
	return nil
}

// setupDir returns where the run's processes find a recipe's result, or "" if the package has no such recipe.
func (a *attempt) setupDir(name string) string {
	for _, m := range a.mounts {
		if m.Name == name {
			return sandbox.MountPath(a.Pool.Sandbox().Kind(), m)
		}
	}
	return ""
}

// showSetup gives all of the run's processes $SETUP_DIR, and its bin first on the PATH, even on one that the run sets.
func (a *attempt) showSetup(dir string) {
	if dir == "" {
		return
	}
	for _, layer := range []map[string]string{a.env.all, a.env.safe, a.env.public} {
		layer[setupDirVar] = dir
		layer["PATH"] = filepath.Join(dir, "bin") + ":" + cmp.Or(layer["PATH"], a.process.Env["PATH"])
	}
}

package attempt

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/trestle-run/trestle/internal/workflow/archive"
	"github.com/trestle-run/trestle/internal/workflow/descriptor"
	"github.com/trestle-run/trestle/sdk"
	"github.com/trestle-run/trestle/worker/internal/setup"
)

// npmSetup names the recipe of the npm packages that a package keeps whole.
const npmSetup = "npm"

// npmRecipe may reach a registry whatever the run may, as it has none of the run's data or secrets.
func npmRecipe(dir string) (setup.Recipe, error) {
	recipe := setup.Recipe{
		Name: npmSetup, Title: "the install of npm packages", Egress: descriptor.Egress{Level: "full"},
		Run: "node -e '" + strings.ReplaceAll(sdk.Installer(), "'", `'\''`) + "'",
	}
	return recipe.WithInputs(dir, []string{archive.ModulesPlanFile, archive.ModulesFile})
}

// linkModules puts the whole packages, if there are any, where the bundle and the files beside it look for them.
func (a *attempt) linkModules() error {
	dir := a.setupDir(npmSetup)
	if dir == "" {
		return nil
	}
	return os.Symlink(filepath.Join(dir, "node_modules"), filepath.Join(a.process.Dirs.Package(), "node_modules"))
}

package embedded

import (
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/dotenv"
)

// DefaultToModelOf gives the model's settings in a package's .env to the runs that were lent no file.
// It is for a platform that serves one command, whose children and judges then have its model too.
func (p *Platform) DefaultToModelOf(dir string) { p.modelPackage.Store(&dir) }

func (p *Platform) dotenvSecrets(grant *runnerv1.Grant) map[string]string {
	return dotenv.Loans{DataDir: p.config.DataDir}.Values(grant.GetWorkflow(), grant.GetPackageDigest())
}

func (p *Platform) dotenvModel(grant *runnerv1.Grant) map[string]string {
	values := p.dotenvSecrets(grant)
	if dir := p.modelPackage.Load(); values == nil && dir != nil {
		values, _ = dotenv.Read(*dir) // The command tells the author of a file that cannot be read.
	}
	return values
}

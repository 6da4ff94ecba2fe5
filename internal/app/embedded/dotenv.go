package embedded

import (
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/app/dotenv"
)

func (p *Platform) dotenvSecrets(grant *runnerv1.Grant) map[string]string {
	if values, modelOnly := (dotenv.Loans{DataDir: p.config.DataDir}).Values(grant); !modelOnly {
		return values
	}
	return nil
}

func (p *Platform) dotenvModel(grant *runnerv1.Grant) map[string]string {
	values, _ := dotenv.Loans{DataDir: p.config.DataDir}.Values(grant)
	return values
}

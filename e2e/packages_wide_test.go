//go:build packages

package e2e

import "testing"

func TestManyPackages(t *testing.T) {
	// The flags have SQLite compile in a fraction of the time.
	c := own(t, startDev, map[string]string{"TRESTLE_SETUP_ENV": "npm_config_build_from_source=true,CFLAGS=-O0,CXXFLAGS=-O0"})
	compareWithNode(t, c, "wide")
	compareWithNode(t, c, "compiled")
}

// Package settings makes every flag a TRESTLE_* variable too.
package settings

import (
	"errors"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Variable is the environment variable of a flag: TRESTLE_DATA_DIR for data-dir.
func Variable(flag string) string {
	return "TRESTLE_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// FromEnv fills the flags that the command line left unset.
func FromEnv(flags *pflag.FlagSet) error {
	var problems []error
	flags.VisitAll(func(flag *pflag.Flag) {
		// Files of variables and mounted secrets often end a value with a line break.
		value := strings.TrimSpace(os.Getenv(Variable(flag.Name)))
		if flag.Changed || value == "" {
			return
		}
		if err := flags.Set(flag.Name, value); err != nil {
			problems = append(problems, fault.New(fault.Validation, "%s: %v", Variable(flag.Name), err).
				WithHint("it takes a %s", flag.Value.Type()))
		}
	})
	return errors.Join(problems...)
}

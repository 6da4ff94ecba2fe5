// Command trestle is the client, the services and the worker in one binary.
package main

import (
	"os"

	"github.com/trestle-run/trestle/internal/app/cli"
	"github.com/trestle-run/trestle/internal/app/serve"
)

func main() {
	serve.Main()
	os.Exit(cli.Main())
}

package serve

import (
	"context"
	"crypto/x509"
	"os"
	"path/filepath"
	"sync"

	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/worker"
)

// Main must be the first call in main: the binary is also its runs' supervisor.
func Main() { worker.Main() }

// Worker registers the settings of `trestle worker`.
func Worker(f *pflag.FlagSet) Part {
	p := newProcess(rpc.Worker, "", f)
	var config worker.Config
	config.Flags(f)
	peers := NewPeers(f, rpc.Worker, rpc.Runner, rpc.Agentloop, rpc.Artifact, rpc.Auth, rpc.Computer)
	url := f.String("url", "", "the gateway's `URL`, for a worker outside the mesh")
	token := f.String("token", "", "the worker token that \"trestle workers token\" made")
	caFile := f.String("ca-file", "", "`FILE` with the authority of the gateway's certificate, if not a public one")

	connect := func() (worker.Conns, error) {
		const hint = "outside the mesh set --url and --token; inside it set --certs and the --*-addr"
		switch outside := *url != "" || *token != "" || *caFile != ""; {
		case outside == peers.given():
			return worker.Conns{}, fault.New(fault.Validation, "a worker needs exactly one way to the services").WithHint(hint)
		case !outside:
			err := peers.Dial(rpc.Worker)
			config.Hide = []string{filepath.Clean(peers.certs)}
			c := peers.Conns
			return worker.Conns{Runner: c[rpc.Runner], Agentloop: c[rpc.Agentloop], Artifact: c[rpc.Artifact], Auth: c[rpc.Auth], Computer: c[rpc.Computer]}, err
		case !rpc.IsToken(*token):
			return worker.Conns{}, fault.New(fault.Validation, "--token is missing or malformed").WithHint("an admin makes one with `trestle workers token`")
		}
		conn, err := rpc.DialGateway(*url, *caFile)
		return worker.Conns{Runner: conn, Agentloop: conn, Artifact: conn, Auth: conn, Computer: conn, Token: *token}, err
	}
	return p.part(func(ctx context.Context) error {
		conns, err := connect()
		if err != nil {
			return err
		}
		if peers.certs != "" {
			*caFile = filepath.Join(peers.certs, rpc.CAFile)
		}
		if *caFile != "" {
			if conns.GatewayRoots, err = systemRootsAnd(*caFile); err != nil {
				return err
			}
		}
		config.Log = p.log
		w, err := worker.New(ctx, config, conns)
		if err != nil {
			return err
		}
		defer w.Close()
		go func() {
			select {
			case <-w.Online():
				p.ready.Store(true)
				p.log.Info("online, and waiting for runs")
			case <-ctx.Done():
			}
			<-ctx.Done()
			p.ready.Store(false)
		}()
		return w.Run(ctx)
	})
}

// systemRootsAnd loads the system's authorities on first use, as that takes tens of milliseconds.
func systemRootsAnd(caFile string) (func() (*x509.CertPool, error), error) {
	pem, err := os.ReadFile(caFile)
	if err != nil {
		return nil, err
	}
	return sync.OnceValues(func() (*x509.CertPool, error) {
		roots, err := x509.SystemCertPool()
		if err == nil {
			roots.AppendCertsFromPEM(pem)
		}
		return roots, err
	}), nil
}

// Package serve runs one part of the mesh in a process of its own.
//
// Every part starts in any order and waits for what it needs. It is ready while
// it serves, whatever its back ends do: a replica that left with them would
// turn their clear errors into refused connections.
package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
)

// Part is a process that has registered its flags.
type Part func(ctx context.Context) error

// process is what every part has: a log, telemetry and the admin port.
type process struct {
	name        string
	adminListen string
	logConfig   telemetry.LogConfig

	log     *slog.Logger
	ready   atomic.Bool
	closers []func()
}

func newProcess(name, adminListen string, f *pflag.FlagSet) *process {
	p := &process{name: name, logConfig: telemetry.LogConfig{Level: "info", Format: "json"}}
	p.logConfig.Flags(f)
	f.StringVar(&p.adminListen, "admin-listen", adminListen, "`ADDRESS` for /healthz, /readyz and /metrics, in plain HTTP; keep it private")
	return p
}

func (p *process) onClose(fn func()) { p.closers = append(p.closers, fn) }

func (p *process) part(body func(context.Context) error) Part {
	return func(ctx context.Context) (err error) {
		if p.log, err = p.logConfig.Logger(os.Stderr); err != nil {
			return err
		}
		p.log = p.log.With("service", p.name)
		slog.SetDefault(p.log)
		exporters, err := telemetry.Start(ctx, "trestle-"+p.name, p.log)
		if err != nil {
			return err
		}
		defer exporters.Flush()
		defer func() {
			for _, closer := range slices.Backward(p.closers) {
				closer()
			}
		}()
		if err := p.serveAdmin(exporters.Metrics); err != nil {
			return err
		}
		if err := body(ctx); ctx.Err() == nil || !fault.Is(err, fault.Unavailable) && !errors.Is(err, context.Canceled) {
			return err
		}
		return nil // Told to stop while it waited for a back end.
	}
}

func (p *process) serveAdmin(metrics http.Handler) error {
	if p.adminListen == "" {
		return nil
	}
	listener, err := listen(p.adminListen, "--admin-listen")
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if !p.ready.Load() {
			http.Error(w, "starting or stopping", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // Ends with Close.
	p.onClose(func() { _ = server.Close() })
	return nil
}

func listen(address, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fault.New(fault.Validation, "cannot listen: %v", err).WithHint("choose another address with %s", flag)
	}
	return listener, nil
}

// waitFor repeats start while a back end is away, and says so now and then.
func waitFor[T any](ctx context.Context, log *slog.Logger, start func() (T, error)) (started T, err error) {
	var logged time.Time
	err = rpc.Retry(ctx, func() error {
		if started, err = start(); fault.Is(err, fault.Unavailable) && time.Since(logged) > 10*time.Second {
			log.Warn("waiting for a back end", "error", err)
			logged = time.Now()
		}
		return err
	})
	return started, err
}

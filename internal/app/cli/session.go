package cli

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/adrg/xdg"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/internal/platform/telemetry"
)

// target is how a command finds its server.
type target struct {
	given   embedded.Server
	dataDir string
	flags   *pflag.FlagSet
	// configure, if set, changes the defaults of the services that the command starts for itself.
	configure func(*embedded.Config)
}

func (t *target) bind(cmd *cobra.Command) {
	t.flags = pflag.NewFlagSet("", pflag.ContinueOnError)
	t.flags.StringVar(&t.given.URL, "url", "", "the server's `URL`")
	t.flags.StringVar(&t.given.Token, "token", "", "an API `KEY` (prefer TRESTLE_TOKEN, which other users cannot see)")
	t.flags.StringVar(&t.given.CAFile, "ca-file", "", "`FILE` with the authority of the server's certificate, if not a public one")
	dataDirFlag(t.flags, &t.dataDir)
	cmd.Flags().AddFlagSet(t.flags)
}

func dataDirFlag(f *pflag.FlagSet, dir *string) {
	f.StringVar(dir, "data-dir", filepath.Join(xdg.StateHome, "trestle"), "`DIR` of all local state")
}

func (t *target) settle() (err error) {
	if err := settings.FromEnv(t.flags); err != nil {
		return err
	}
	t.given.URL = strings.TrimRight(t.given.URL, "/")
	if t.given.CAFile != "" && strings.HasPrefix(strings.ToLower(t.given.URL), "http://") {
		return fault.New(fault.Validation, "--ca-file (TRESTLE_CA_FILE) is set, but %s is not encrypted", t.given.URL).WithHint("use https://, or leave the file out")
	}
	t.dataDir, err = filepath.Abs(t.dataDir)
	return err
}

func (t *target) loginFile() string { return filepath.Join(t.dataDir, "login.json") }

// find returns no URL if there is no server. A stored key goes only to the
// server that it was stored for.
func (t *target) find() (embedded.Server, error) {
	if t.given.URL != "" && t.given.Token != "" {
		return t.given, nil
	}
	login, err := embedded.LoadServer(t.loginFile())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return login, err
	}
	dev, _ := embedded.FindDev(t.dataDir)
	for _, known := range []embedded.Server{login, dev} {
		if known.URL != "" && (t.given.URL == "" || t.given.URL == known.URL) {
			known.Token, known.CAFile = cmp.Or(t.given.Token, known.Token), cmp.Or(t.given.CAFile, known.CAFile)
			return known, nil
		}
	}
	return t.given, nil
}

// session is a command's connection to its server.
type session struct {
	// ctx carries the key, and ends on Ctrl-C.
	ctx  context.Context
	cmd  *cobra.Command
	conn *grpc.ClientConn
	url  string
	// own is set if the command started the services for itself.
	own *embedded.Platform
	// lender is nil if the server is remote: neither the command's own, nor the `trestle dev` of its data directory.
	lender *lender
	close  func()
}

func (t *target) open(cmd *cobra.Command) (*session, error) {
	if err := t.settle(); err != nil {
		return nil, err
	}
	server, err := t.find()
	if err != nil {
		return nil, err
	}
	if server.URL != "" {
		s, err := dial(cmd, server, nil, func() {})
		if dev, _ := embedded.FindDev(t.dataDir); err == nil && dev.URL == server.URL {
			s.markLocal(t.dataDir)
		}
		return s, err
	}
	own, stop, err := t.startOwn(cmd.Context())
	if err != nil {
		return nil, err
	}
	s, err := dial(cmd, embedded.Server{URL: own.URL, Token: cmp.Or(server.Token, own.Token)}, own, stop)
	if err == nil {
		s.markLocal(t.dataDir)
	}
	return s, err
}

// markLocal says that the server runs on a data directory of this machine, where it finds the loans of .env files.
func (s *session) markLocal(dataDir string) {
	s.lender = newLender(dataDir)
	hangUp := s.close
	s.close = func() {
		s.lender.takeBack()
		hangUp()
	}
}

func dial(cmd *cobra.Command, server embedded.Server, own *embedded.Platform, stop func()) (*session, error) {
	conn, err := rpc.DialGateway(server.URL, server.CAFile)
	if err == nil && !rpc.IsToken(server.Token) {
		err = fault.New(fault.Unauthorized, "the key for %s is missing or malformed", server.URL).WithHint("set TRESTLE_TOKEN, or run `trestle login`")
	}
	if err != nil {
		stop()
		return nil, err
	}
	return &session{ctx: rpc.WithToken(cmd.Context(), server.Token), cmd: cmd, conn: conn, url: server.URL, own: own, close: func() {
		_ = conn.Close()
		stop()
	}}, nil
}

// startOwn starts the services for one command, with the settings that
// `trestle dev` would take from the environment.
func (t *target) startOwn(ctx context.Context) (*embedded.Platform, func(), error) {
	config := embedded.Config{DataDir: t.dataDir, Listen: "127.0.0.1:0"}
	logs := telemetry.LogConfig{Level: "warn", Format: "text"}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Flags(flags)
	logs.Flags(flags)
	// Another command's cancel reaches this one only through the database.
	config.Runner.Poll, config.Worker.WarmProcesses, config.Worker.DrainTimeout = 200*time.Millisecond, 1, 0
	config.Worker.Attended = atTerminal()
	config.Runner.Triggers.Off, config.Computer.KeepBrowser = true, 0
	if t.configure != nil {
		t.configure(&config)
	}
	if err := settings.FromEnv(flags); err != nil {
		return nil, nil, err
	}
	config.Gateway.TLSCert, config.Gateway.TLSKey = "", "" // For a public name, which this port has not.
	log, exporters, err := observe(ctx, logs)
	if err != nil {
		return nil, nil, err
	}
	own, err := embedded.Open(ctx, config, log)
	if err != nil {
		return nil, nil, err
	}
	own.Serve()
	return own, func() {
		own.Close()
		exporters.Flush()
	}, nil
}

func observe(ctx context.Context, logs telemetry.LogConfig) (*slog.Logger, *telemetry.Telemetry, error) {
	log, err := logs.Logger(os.Stderr)
	if err != nil {
		return nil, nil, err
	}
	exporters, err := telemetry.Start(ctx, "trestle", log)
	return log, exporters, err
}

// explain names the server in a failure to reach it.
func (s *session) explain(err error) error {
	if !fault.Is(err, fault.Unavailable) || fault.From(err).Hint != "" {
		return err
	}
	return fault.New(fault.Unavailable, "cannot reach %s: %s", s.url, fault.From(err).Message).
		WithHint("check that the server is running, and TRESTLE_URL or `trestle login`; a private authority needs --ca-file")
}

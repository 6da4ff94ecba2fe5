// Package worker claims runs and executes them. It dials out, holds no database
// credentials and no provider key. Only a self-hosted worker keeps anything
// that outlives it, its workspaces, beside a cache of set-ups.
package worker

import (
	"cmp"
	"context"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/platform/version"
	"github.com/trestle-run/trestle/internal/platform/workdir"
	"github.com/trestle-run/trestle/worker/internal/attempt"
	"github.com/trestle-run/trestle/worker/internal/mask"
	"github.com/trestle-run/trestle/worker/internal/mediafit"
	"github.com/trestle-run/trestle/worker/internal/packages"
	"github.com/trestle-run/trestle/worker/internal/program/node"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
	"github.com/trestle-run/trestle/worker/internal/slots"
	"github.com/trestle-run/trestle/worker/internal/tools/web"
	"github.com/trestle-run/trestle/worker/internal/watchdog"
)

const (
	contractVersion = 1
	cacheBytes      = 1 << 30
)

// Main must be the first call in main.
func Main() {
	sandbox.Main()
	mediafit.Main()
}

// Worker claims runs and executes them. Call Run once, or RunOnly for one run after another, and then Close.
type Worker struct {
	config     Config
	token      string
	info       *runnerv1.WorkerInfo
	runner     runnerv1.WorkerServiceClient
	recordings runnerv1.RecordingServiceClient
	executor   *attempt.Executor
	dir        *workdir.Dir
	gauges     metric.Registration
	online     chan struct{}
	cameOnline sync.Once
	slots      *slots.Slots
	sweeping   sync.WaitGroup
}

// New checks Node and the sandbox, and starts the processes that wait for runs.
func New(ctx context.Context, config Config, conns Conns) (*Worker, error) {
	config, err := config.settled()
	if err != nil {
		return nil, err
	}
	installed, err := node.Find(ctx, config.Node)
	if err != nil {
		return nil, err
	}
	guard, err := netguard.New("--fetch-allow", config.FetchAllow)
	if err != nil {
		return nil, err
	}
	guard.Metadata = config.AllowMetadata
	search, err := web.NewSearch(config.SearchURL, config.SearchKey)
	if err != nil {
		return nil, err
	}
	setupEnv, err := parseSetupEnv(config.SetupEnv)
	if err != nil {
		return nil, err
	}
	disk, err := openDisk(config)
	if err != nil {
		return nil, err
	}
	checkpointDisk, err := openCheckpointDisk(config)
	if err != nil {
		return nil, err
	}
	dir, err := workdir.Open(config.WorkDir)
	if err != nil {
		return nil, err
	}
	box, missing, err := chooseSandbox(ctx, config, sandbox.Config{
		ReadOnly: slices.Concat(installed.Needs, config.Expose), Hide: append(slices.Clone(config.Hide), filepath.Dir(dir.Path)),
		Limits: config.limits(),
	}, sandbox.New)
	if err != nil {
		_ = dir.Close()
		return nil, err
	}
	w := &Worker{
		slots:  slots.New(slots.Config{Size: config.Slots, MaxRuns: config.MaxRuns, MaxWaiting: config.MaxWaiting, Memory: int64(config.Memory)}),
		config: config, token: conns.Token, dir: dir, online: make(chan struct{}),
		runner: runnerv1.NewWorkerServiceClient(conns.Runner),
		info: &runnerv1.WorkerInfo{
			Id: rpc.NewID(), ContractVersion: contractVersion, Name: config.Name, KnowsVariants: true, KnowsSteering: true,
			Pool: config.Pool, Labels: config.Labels, Image: config.Image, Slots: uint32(config.Slots),
			Platform: runtime.GOOS + "/" + runtime.GOARCH, Sandbox: box.Kind(), Version: version.String(), DiskId: disk.ID(),
		},
		executor: &attempt.Executor{
			Attempts: runnerv1.NewAttemptServiceClient(conns.Runner),
			Journals: runnerv1.NewJournalServiceClient(conns.Runner),
			Guard:    guard, Search: search, MCPTimeout: config.MCPTimeout, GatewayRoots: conns.GatewayRoots, Local: config.Local,
			Credentials:    authv1.NewCredentialServiceClient(conns.Auth),
			Gates:          runnerv1.NewGateServiceClient(conns.Runner),
			Children:       runnerv1.NewChildServiceClient(conns.Runner),
			Agentloop:      agentloopv1.NewAgentServiceClient(conns.Agentloop),
			Archives:       artifactv1.NewPackageServiceClient(conns.Artifact),
			Artifacts:      artifactv1.NewArtifactServiceClient(conns.Artifact),
			Environments:   authv1.NewEnvironmentServiceClient(conns.Auth),
			Audit:          authv1.NewAuditServiceClient(conns.Auth),
			Policies:       authv1.NewPolicyServiceClient(conns.Auth),
			Pool:           node.NewPool(box, installed, dir.Path, config.WarmProcesses),
			WorkDir:        dir,
			Watchdog:       &watchdog.Watchdog{Memory: int64(config.Memory), Machine: watchdog.ReadMachine(dir.Path)},
			Resources:      config.resources(box.Kind()),
			Packages:       packages.New(dir.Path, cacheBytes, box.Kind() == sandbox.Bubblewrap),
			Workspaces:     newKeeper(config, conns, disk, dir.Path),
			Setups:         newSetups(config, conns, box, installed, filepath.Dir(dir.Path)),
			SetupEnv:       setupEnv,
			CheckpointDisk: checkpointDisk,
			CancelGrace:    config.CancelGrace, LongSleep: config.LongSleep, Flows: config.Flows, ParkAfter: config.ParkAfter, Trials: make(chan struct{}, config.Slots), Log: config.Log,
		},
	}
	w.executor.Unconfined = confinementOf(config, box, missing)
	w.executor.DiskHasRoom = w.makeDiskRoom
	if disk != nil {
		w.recordings = runnerv1.NewRecordingServiceClient(conns.Runner)
		disk.MakeRoom, checkpointDisk.MakeRoom = w.giveUpRecordings, w.giveUpRecordings
		checkpointDisk.Unhurried = true
	}
	if conns.Computer != nil {
		w.executor.Computer, w.executor.SessionWait = computerv1.NewComputerServiceClient(conns.Computer), config.SessionWait
	}
	w.sweeping.Go(func() { workdir.Sweep(config.WorkDir) })
	if err := w.observe(); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (w *Worker) observe() error {
	meter := otel.Meter(mask.Scope)
	size, sizeErr := meter.Int64ObservableGauge("trestle.worker.slots", metric.WithDescription("Attempts that may use a processor at once."))
	used, err := meter.Int64ObservableGauge("trestle.worker.slots.used", metric.WithDescription("Attempts that hold a slot."))
	if err := cmp.Or(sizeErr, err); err != nil {
		return err
	}
	w.gauges, err = meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		o.ObserveInt64(size, int64(w.config.Slots))
		working, _ := w.slots.Count()
		o.ObserveInt64(used, int64(working))
		return nil
	}, size, used)
	return err
}

// Online is closed once the runner has accepted the worker.
func (w *Worker) Online() <-chan struct{} { return w.online }

// Close ends the waiting processes and removes the worker's files.
func (w *Worker) Close() {
	if w.gauges != nil {
		_ = w.gauges.Unregister()
	}
	w.executor.Pool.Close()
	w.executor.Workspaces.Cache.Close()
	w.sweeping.Wait()
	if err := w.dir.Close(); err != nil {
		w.config.Log.Warn("could not remove the worker's directory", "error", err)
	}
}

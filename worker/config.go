package worker

import (
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/adrg/xdg"
	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/worker/internal/attempt"
	"github.com/trestle-run/trestle/worker/internal/declarative"
	"github.com/trestle-run/trestle/worker/internal/sandbox"
)

const (
	sandboxAuto = "auto"
	maxSlots    = 10_000
	maxWarm     = 1000
)

var (
	defaultSlots    = max(16, 4*runtime.GOMAXPROCS(0))
	defaultStateDir = filepath.Join(xdg.StateHome, "trestle", "workspaces")
)

// Config is a worker's settings. Flags says what each means, and gives it its default.
type Config struct {
	Name, Pool, Image string
	Labels            []string
	SelfHosted, Once  bool

	Slots, MaxRuns, MaxWaiting, WarmProcesses int
	Flows                                     declarative.Limits

	FetchAllow           []string
	AllowMetadata        bool
	SearchURL, SearchKey string

	Node, Sandbox                 string
	Expose                        []string
	MaxProcesses                  int64
	MaxProcessMemory, MaxFileSize settings.Bytes

	Memory, RunMemory, MaxRunMemory, RunDisk, MaxRunDisk settings.Bytes
	MaxCompute                                           time.Duration

	// Workers may share either directory.
	WorkDir, StateDir           string
	WorkspaceCache, MinFreeDisk settings.Bytes

	SetupEnv   []string
	SetupCache settings.Bytes
	// DataDir, if set, holds the cache of set-ups in the place of WorkDir.
	DataDir string

	ParkAfter                                           time.Duration
	LongSleep, MCPTimeout, SessionWait, StoragePatience time.Duration
	IdleTimeout, CancelGrace, DrainTimeout              time.Duration

	// Hide lists paths that runs must not see.
	Hide []string
	// Local marks a worker that runs its own user's code on that user's machine.
	// Only such a worker falls back to no sandbox when "auto" finds none.
	Local bool
	// Models run commands there only with a yes on the terminal. ConsentAtStart, if set, asks for it at once.
	// Attended says that a run's questions show there, so that it can be asked for when it is needed.
	ConsentAtStart func(why string) bool
	Attended       bool
	// KeepWarm keeps processes waiting under RunOnly, for a worker that serves one run after another.
	KeepWarm bool
	// Debugger, if set, gets the program of the run that RunOnly names.
	Debugger attempt.Debugger
	// Log defaults to slog.Default.
	Log *slog.Logger
}

const defaultIdleTimeout = 5 * time.Minute

// Flags binds c to its flags and sets their defaults.
func (c *Config) Flags(f *pflag.FlagSet) {
	f.StringVar(&c.Pool, "pool", "", "self-hosted pool to serve; empty takes the runs that name no pool")
	f.StringSliceVar(&c.Labels, "labels", nil, "labels of this worker; it takes a run only if it has all of the run's")
	f.StringVar(&c.Image, "image", "", "container image that this worker runs in, for runs that name one")
	f.IntVar(&c.Slots, "slots", defaultSlots, "how many runs may use a processor at once; one that waits for a model or a server takes no slot")
	f.IntVar(&c.MaxRuns, "max-runs", 0, "most runs under way at once, whatever they use (0: as many as fit in memory)")
	f.IntVar(&c.MaxWaiting, "max-waiting", 500, "with this many runs waiting in their processes, take no more of their workflows, but for child runs")
	f.DurationVar(&c.LongSleep, "long-sleep", 30*time.Second, "from this length a sleep saves the workspace and gives up its slot")
	f.DurationVar(&c.ParkAfter, "park-after", 30*time.Second, "how long a run that only waits keeps its process, at least")
	f.IntVar(&c.Flows.Concurrency, "max-concurrency", 8, "how many of a flow's nodes work at once")
	f.IntVar(&c.Flows.MapItems, "max-map-items", 1000, "most items of a flow's Map")
	f.IntVar(&c.Flows.LoopIterations, "max-loop-iterations", 100, "most iterations of a flow's Loop")
	f.StringSliceVar(&c.FetchAllow, "fetch-allow", nil, "private address `RANGES` that agents' tools and commands, and browsers, may reach, such as 10.0.0.0/8")
	f.BoolVar(&c.AllowMetadata, "allow-metadata", false, "let programs and their commands, but never models, reach a cloud's metadata addresses")
	f.StringVar(&c.SearchURL, "search-url", "", "`URL` of a SearXNG's search page, which gives agents web_search")
	f.StringVar(&c.SearchKey, "search-key", "", "a Brave Search API `KEY`, which gives agents web_search")
	f.DurationVar(&c.MCPTimeout, "mcp-timeout", time.Minute, "how long an MCP server may take to answer")
	f.DurationVar(&c.SessionWait, "session-wait", time.Minute, "how long opening a browser or a desktop waits for a computer replica with room")
	f.BoolVar(&c.Once, "once", false, "take one run, then exit")
	f.DurationVar(&c.IdleTimeout, "idle-timeout", defaultIdleTimeout, "with --once, exit if no run has come for this long (0: wait for ever)")
	f.BoolVar(&c.SelfHosted, "self-hosted", false, `serve a self-hosted pool ("default" unless --pool names one)`)
	f.StringVar(&c.Name, "worker-name", "", "name in the list of workers (default: the host's name)")
	f.StringVar(&c.Node, "node", "node", "Node.js to run programs with, version 20 or later")
	f.StringVar(&c.Sandbox, "sandbox", sandboxAuto, "how runs are confined: auto, bubblewrap, landlock or none")
	f.StringSliceVar(&c.Expose, "expose", nil, "more `PATHS` of this machine that runs may read, such as a toolchain in /opt")
	f.Int64Var(&c.MaxProcesses, "max-processes", 0, "most processes and threads of a run's program, of its shell() commands, and of its agents' (0: 4096)")
	f.Var(&c.MaxProcessMemory, "max-process-memory", "most memory of each of a run's processes (0: no limit)")
	f.Var(&c.MaxFileSize, "max-file-size", "largest file that a run's processes may write (0: 64GiB)")
	f.Var(&c.Memory, "memory", "memory that this worker and its runs may use (0: its container's limit, or else the machine's)")
	f.Var(&c.RunMemory, "run-memory", "memory of a run that asks for none (0: half of --memory, within --max-run-memory)")
	f.Var(&c.MaxRunMemory, "max-run-memory", "most memory that a run may ask for (0: half of --memory, or --run-memory if that is more)")
	f.Var(&c.RunDisk, "run-disk", "disk of a run that asks for none (0: its workspace and half of what is then free in --work-dir)")
	f.Var(&c.MaxRunDisk, "max-run-disk", "most disk that a run may ask for (0: any)")
	f.DurationVar(&c.MaxCompute, "max-compute", 24*time.Hour, "how long a run with no budget.max_compute_seconds may work (0: for ever)")
	f.StringVar(&c.WorkDir, "work-dir", "", "directory for runs' files and cached packages (default: in the temporary directory)")
	f.StringVar(&c.StateDir, "state-dir", defaultStateDir, "directory in which a self-hosted worker keeps workspaces")
	c.WorkspaceCache = 2 << 30
	f.Var(&c.WorkspaceCache, "workspace-cache", "most bytes of saved workspaces to keep ready for their next runs")
	c.SetupCache = 20 << 30
	f.Var(&c.SetupCache, "setup-cache", "most bytes of set-ups' results to keep on this machine, beside those in use")
	f.StringSliceVar(&c.SetupEnv, "setup-env", nil, "`NAME=VALUE` pairs for set-up commands and npm installs, such as a registry's mirror; authors can read them")
	c.MinFreeDisk = 64 << 20
	f.Var(&c.MinFreeDisk, "min-free-disk", "with less room than this in --work-dir, empty the caches, and take no run until there is more")
	f.DurationVar(&c.StoragePatience, "storage-patience", time.Minute, "how long a workspace's restore or save waits out an outage")
	f.IntVar(&c.WarmProcesses, "warm-processes", 4, "how many Node processes to keep started and waiting")
	f.DurationVar(&c.CancelGrace, "cancel-grace", 10*time.Second, "how long a cancelled program may take to end before it is killed")
	f.DurationVar(&c.DrainTimeout, "drain-timeout", 25*time.Second, "how long a stopping worker lets calls under way finish before it gives their runs back")
}

// settled checks c and fills in what depends on the machine.
func (c Config) settled() (Config, error) {
	switch {
	case c.Slots < 1 || c.Slots > maxSlots:
		return c, fault.New(fault.Validation, "--slots is %d, and must be from 1 to %d", c.Slots, maxSlots)
	case c.Once && c.Slots != 1 && c.Slots != defaultSlots:
		return c, fault.New(fault.Validation, "--slots has no meaning with --once, which takes one run").WithHint("remove one of them")
	case !c.Once && c.IdleTimeout != 0 && c.IdleTimeout != defaultIdleTimeout:
		return c, fault.New(fault.Validation, "--idle-timeout has no meaning without --once").WithHint("remove it, or add --once")
	case c.Pool == "" && !c.SelfHosted && c.StateDir != defaultStateDir:
		return c, fault.New(fault.Validation, "--state-dir has no meaning without a pool, as the artifact service then keeps the workspaces").
			WithHint("remove it, or add --pool or --self-hosted")
	case c.MaxWaiting < 1 || c.LongSleep < 0:
		return c, fault.New(fault.Validation, "--max-waiting must be at least 1, and --long-sleep cannot be negative")
	case min(c.Flows.Concurrency, c.Flows.MapItems, c.Flows.LoopIterations) < 1 || c.Flows.Concurrency > 1000 || c.ParkAfter < 0:
		return c, fault.New(fault.Validation, "--max-concurrency must be from 1 to 1000, --max-map-items and --max-loop-iterations at least 1, and --park-after not negative")
	case c.MaxRuns < 0 || c.MaxCompute < 0:
		return c, fault.New(fault.Validation, "--max-runs and --max-compute cannot be negative")
	case c.MCPTimeout <= 0 || c.SessionWait <= 0:
		return c, fault.New(fault.Validation, "--mcp-timeout and --session-wait must be above 0")
	case c.WarmProcesses < 0 || c.WarmProcesses > maxWarm:
		return c, fault.New(fault.Validation, "--warm-processes is %d, and must be from 0 to %d", c.WarmProcesses, maxWarm)
	case c.CancelGrace < 0 || c.DrainTimeout < 0 || c.StoragePatience < 0 || c.IdleTimeout < 0:
		return c, fault.New(fault.Validation, "--cancel-grace, --drain-timeout, --idle-timeout and --storage-patience cannot be negative")
	case c.MaxProcesses != 0 && c.MaxProcesses < 64 || c.MaxProcessMemory != 0 && c.MaxProcessMemory < 512<<20 || c.MaxFileSize != 0 && c.MaxFileSize < 1<<20:
		return c, fault.New(fault.Validation, "--max-processes must be at least 64, --max-process-memory 512MiB and --max-file-size 1MiB")
	case !slices.Contains([]string{sandboxAuto, sandbox.Bubblewrap, sandbox.Landlock, sandbox.None}, c.Sandbox):
		return c, fault.New(fault.Validation, "--sandbox is %q, and must be auto, bubblewrap, landlock or none", c.Sandbox)
	}
	if c.SelfHosted && c.Pool == "" {
		c.Pool = "default"
	}
	if c.Pool != "" {
		var err error
		if c.StateDir, err = filepath.Abs(c.StateDir); err != nil {
			return c, err
		}
		c.Hide = append(slices.Clone(c.Hide), c.StateDir)
	}
	// A system account's home may be one of the system's own directories.
	if home, err := os.UserHomeDir(); err == nil && !slices.Contains(c.Expose, home) &&
		!slices.Contains([]string{"/", "usr", "local", "bin", "sbin"}, filepath.Base(home)) {
		c.Hide = append(slices.Clone(c.Hide), home)
	}
	if c.Once {
		c.Slots, c.WarmProcesses = 1, min(c.WarmProcesses, 1)
	}
	if c.Name == "" {
		if c.Name, _ = os.Hostname(); c.Name == "" {
			c.Name = "worker"
		}
	}
	if c.Log == nil {
		c.Log = slog.Default()
	}
	return c.withResources()
}

// Conns are a worker's ways to the services. Behind a gateway all are the
// same connection.
type Conns struct {
	Runner, Agentloop, Artifact, Auth grpc.ClientConnInterface
	// Computer may be nil, and runs then get no sessions.
	Computer grpc.ClientConnInterface
	// Token is the worker token, for announcing and claiming. It is empty inside
	// the mesh. Every other call carries its attempt's run token.
	Token string
	// GatewayRoots, if set, gives the authorities by which agents reach the gateway's MCP server.
	GatewayRoots func() (*x509.CertPool, error)
}

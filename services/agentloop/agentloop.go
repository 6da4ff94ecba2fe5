// Package agentloop is the service that runs the model loop.
//
// It keeps no agent's state and runs no tool, so any replica can take over an agent
// from its transcript. It alone holds the provider keys, and no error shows them.
package agentloop

import (
	"cmp"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/internal/platform/access"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/netguard"
	"github.com/trestle-run/trestle/internal/platform/redis"
	"github.com/trestle-run/trestle/internal/platform/settings"
	"github.com/trestle-run/trestle/services/agentloop/internal/loop"
	"github.com/trestle-run/trestle/services/agentloop/internal/model"
	"github.com/trestle-run/trestle/services/agentloop/internal/price"
	"github.com/trestle-run/trestle/services/agentloop/internal/provider/openai"
	"github.com/trestle-run/trestle/services/agentloop/internal/room"
	"github.com/trestle-run/trestle/services/agentloop/internal/throttle"
)

const (
	defaultRetryDelay  = 500 * time.Millisecond
	defaultRetryFor    = 30 * time.Minute
	defaultIdleTimeout = 5 * time.Minute
	defaultTimeout     = time.Hour
	defaultRoom        = 192 << 20
	leastRoom          = 1 << 20
)

// Config is the service's settings, which Flags describes. A zero field means its default.
type Config struct {
	Model, Prices, OpenAIAPI                                  string
	MaxOutput, ContextWindow                                  int
	Allow                                                     []string
	RetryDelay, RetryFor, MaxRetryAfter, IdleTimeout, Timeout time.Duration
	TranscriptRoom                                            settings.Bytes
	// Getenv gives the providers' keys and base URLs, such as OPENAI_API_KEY.
	// The default is os.Getenv.
	Getenv func(string) string
	// Dotenv gives the variables of the .env that a run was lent. It is nil except in embedded mode.
	Dotenv func(*runnerv1.Grant) map[string]string
	// Redis is where replicas share what they know of providers' limits. It is nil for a single one.
	Redis *redis.Client
	// Log is needed only with Redis.
	Log *slog.Logger
}

// Flags registers the settings.
func (c *Config) Flags(flags *pflag.FlagSet) {
	flags.StringVar(&c.Model, "model", "", "the default route, as `PROVIDER/MODEL`")
	flags.StringVar(&c.Prices, "prices", "", "a `FILE` of model prices that go before the built-in ones")
	flags.IntVar(&c.MaxOutput, "model-max-output", 0, "the most tokens in a model's reply (default 32000 for anthropic and bedrock, the server's own for others)")
	flags.IntVar(&c.ContextWindow, "model-context-window", 0, "the context window, in tokens, of models for which no price table has one")
	flags.StringVar(&c.OpenAIAPI, "openai-api", "", "the `API` that the provider openai speaks: responses or chat (default chat if OPENAI_BASE_URL is set)")
	flags.StringSliceVar(&c.Allow, "inference-allow", c.Allow, "private address `RANGES` that an org's providers may be at, such as 10.0.0.0/8")
	flags.DurationVar(&c.RetryDelay, "model-retry-delay", defaultRetryDelay, "the wait before a model call's second attempt; it then doubles")
	flags.DurationVar(&c.RetryFor, "model-retry-for", defaultRetryFor, "how long a model call is tried again before it fails")
	flags.DurationVar(&c.MaxRetryAfter, "model-max-retry-after", 0, "the longest Retry-After to wait for (default: --model-retry-for)")
	flags.DurationVar(&c.IdleTimeout, "model-idle-timeout", defaultIdleTimeout, "retry a model call that is silent for this long")
	flags.DurationVar(&c.Timeout, "model-timeout", defaultTimeout, "fail a model call when one attempt takes this long")
	c.TranscriptRoom = defaultRoom
	flags.Var(&c.TranscriptRoom, "transcript-room", "most transcripts that a replica holds at once; it needs up to eight times as much memory")
}

// Service implements trestle.agentloop.v1.AgentService.
type Service struct {
	agentloopv1.UnimplementedAgentServiceServer
	router *model.Router
	room   *room.Pool
	dotenv func(*runnerv1.Grant) map[string]string
}

// New checks the settings and reads the price file. A missing route or key is
// no error here: it fails only the agents that need it.
func New(c Config, auth grpc.ClientConnInterface) (*Service, error) {
	if min(c.MaxOutput, c.ContextWindow) < 0 || min(c.RetryDelay, c.RetryFor, c.MaxRetryAfter, c.IdleTimeout, c.Timeout) < 0 {
		return nil, fault.New(fault.Validation, "one of the --model-* settings is negative").WithHint("use a positive value, or 0 for the default")
	}
	if c.OpenAIAPI != "" && c.OpenAIAPI != openai.Responses && c.OpenAIAPI != openai.Chat {
		return nil, fault.New(fault.Validation, "--openai-api cannot be %.100q", c.OpenAIAPI).WithHint("use responses or chat")
	}
	if c.TranscriptRoom = cmp.Or(c.TranscriptRoom, defaultRoom); c.TranscriptRoom < leastRoom {
		return nil, fault.New(fault.Validation, "--transcript-room is %s, and must be at least 1MiB", &c.TranscriptRoom).WithHint("give it a unit, as in 192MiB")
	}
	if c.Getenv == nil {
		c.Getenv = os.Getenv
	}
	prices, err := price.Load(c.Prices)
	if err != nil {
		return nil, err
	}
	guard, err := netguard.New("--inference-allow", c.Allow)
	if err != nil {
		return nil, err
	}
	c.RetryDelay, c.RetryFor = cmp.Or(c.RetryDelay, defaultRetryDelay), cmp.Or(c.RetryFor, defaultRetryFor)
	router, err := model.NewRouter(model.Settings{
		Default: c.Model, Getenv: c.Getenv, Prices: prices, MaxOutput: c.MaxOutput, Window: c.ContextWindow, OpenAIAPI: c.OpenAIAPI,
		Orgs: authv1.NewInferenceServiceClient(auth), Guard: guard,
		Throttle: throttle.NewHub(c.Redis, c.Log, c.RetryDelay), RetryDelay: c.RetryDelay, RetryFor: c.RetryFor,
		MaxRetryAfter: cmp.Or(c.MaxRetryAfter, c.RetryFor),
		IdleTimeout:   cmp.Or(c.IdleTimeout, defaultIdleTimeout),
		Timeout:       cmp.Or(c.Timeout, defaultTimeout),
	})
	if err != nil {
		return nil, err
	}
	return &Service{router: router, room: room.NewPool(int64(c.TranscriptRoom)), dotenv: c.Dotenv}, nil
}

// Register adds the service to a gRPC server.
func (s *Service) Register(server grpc.ServiceRegistrar) {
	agentloopv1.RegisterAgentServiceServer(server, s)
}

// Close drops the idle connections to providers.
func (s *Service) Close() { s.router.Close() }

// RunAgent drives one agent to its answer.
func (s *Service) RunAgent(stream agentloopv1.AgentService_RunAgentServer) (err error) {
	ctx := stream.Context()
	caller := access.From(ctx)
	router := s.router
	if s.dotenv != nil {
		if router, err = router.WithDotenv(s.dotenv(caller.Grant)); err != nil {
			return err
		}
	}
	share := s.room.Share(caller.GetOrgId(), caller.GetAttempt().GetRunId())
	defer share.Release()
	return loop.Run(ctx, stream, share, router)
}

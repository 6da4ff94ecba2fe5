// Package taint keeps what an agent wrote from running with the program's secrets.
//
// Once an agent that can write has been started, the run is marked, and the program's
// children inherit no secret. So that handing one over is safe, what an agent changes
// in the files from which git, npm and shells take their settings and hooks is
// taken out again before a command of the program's runs.
package taint

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
	"github.com/trestle-run/trestle/worker/internal/report"
)

// Config is what one attempt's State needs. Every field is required.
type Config struct {
	// Workspace and Temp are the host's paths, and InsideTemp is what the run calls Temp.
	Workspace, Temp, InsideTemp string
	// HoldsSecret reports whether a text has any of the run's secrets in it.
	HoldsSecret func(string) bool
	// AgentsRunning reports whether any process of an agent's is alive.
	AgentsRunning func() bool
	Notify        func(*runnerv1.Event)
	// Fail ends the attempt, and returns once no process of it can start.
	Fail func(error)
}

// State serves one attempt. It is safe for concurrent use.
type State struct {
	Config
	// OnMark, which may be nil, is called once, before any agent writes.
	OnMark func()

	marked  atomic.Bool
	marking sync.Once
	// told holds what a notice has been about.
	told sync.Map

	mu sync.Mutex
	// trusted is the settings as the program left them. remotes holds the addresses that they have ever had.
	trusted map[string]file
	remotes map[string]bool
	// bare is what the last scan found to hold none.
	bare map[leaf]bool
	// vouched holds the digests of settings that an earlier attempt trusted.
	vouched map[string]bool
	// dirty has the directories of the agents that have worked since the last look, with how many of their tools still do.
	dirty map[string]int
	// toolsEnded counts agents' tools that have ended, and lastEnded is that count after each directory's last.
	toolsEnded int
	lastEnded  map[string]int
	// planted holds the hashes of npm settings that agents brought.
	planted map[string]bool
	// commands counts those of the program's that are running, and commandRan says that one has since the last look.
	commands   int
	commandRan bool
}

// New returns a State that has read no file yet.
func New(c Config) *State {
	return &State{
		Config: c, dirty: map[string]int{}, lastEnded: map[string]int{},
		remotes: map[string]bool{}, vouched: map[string]bool{}, planted: map[string]bool{},
	}
}

// Mark says that the run's files may hold what an agent wrote.
func (s *State) Mark() {
	s.marking.Do(func() {
		s.marked.Store(true)
		if s.OnMark != nil {
			s.OnMark()
		}
	})
}

// Marked reports whether Mark has been called.
func (s *State) Marked() bool { return s.marked.Load() }

// AgentWorks comes before a model changes files. Its directories are relative to the workspace.
func (s *State) AgentWorks(dirs ...string) (end func()) {
	s.Mark()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.dirty) == 0 {
		s.look(everywhere)
	} else if slices.ContainsFunc(dirs, func(dir string) bool { _, known := s.dirty[dir]; return !known }) {
		// What the program has made there, beside another branch's agent, is not this one's.
		s.look(func(name string) bool { return within(name, dirs) })
	}
	for _, dir := range dirs {
		s.dirty[dir]++
	}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.toolsEnded++
		for _, dir := range dirs {
			s.dirty[dir]--
			s.lastEnded[dir] = s.toolsEnded
		}
	}
}

// ProgramWorks comes before a command of the program's, and takes out what agents have changed.
func (s *State) ProgramWorks() (end func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle()
	s.commands, s.commandRan = s.commands+1, true
	toolsEnded := s.toolsEnded
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.commands--
		s.adopt(toolsEnded)
	}
}

// Settle takes out what agents have changed.
func (s *State) Settle() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.settle()
}

func (s *State) settle() {
	if len(s.dirty) == 0 {
		return
	}
	// Asked first, so that a process which ends during the look is not taken for one that had ended.
	running := s.AgentsRunning()
	s.look(everywhere)
	maps.DeleteFunc(s.dirty, func(_ string, tools int) bool { return tools == 0 && !running })
}

// AgentEnded is Settle, but leaves their settings to agents that work elsewhere.
// It lets what the program writes next count as the program's.
func (s *State) AgentEnded(dirs ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := func(dir string) bool { return slices.Contains(dirs, dir) }
	working := slices.Collect(maps.Keys(s.dirty))
	switch {
	case !slices.ContainsFunc(working, own):
	case !slices.ContainsFunc(working, func(dir string) bool { return !own(dir) }):
		s.settle()
	default:
		running := s.AgentsRunning()
		s.look(func(name string) bool { return within(name, dirs) })
		maps.DeleteFunc(s.dirty, func(dir string, tools int) bool { return own(dir) && tools == 0 && !running })
	}
}

// Unsettled reports whether Settle would take anything out.
func (s *State) Unsettled() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.dirty) == 0 {
		return false
	}
	for name, now := range s.scan() {
		if s.isAgents(name) && !s.acceptable(name, now) {
			return true
		}
	}
	return false
}

// Describe notes in a checkpoint, whose files have just been read, what a later attempt must know of them.
func (s *State) Describe(c *journalv1.Checkpoint) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.AgentWrote, c.PlantedSettings = s.Marked(), slices.Sorted(maps.Keys(s.planted))
	if len(s.dirty) == 0 || c.GetOnlyChanges() {
		return
	}
	c.TrustedSettings = []byte{}
	for _, name := range slices.Sorted(maps.Keys(s.trusted)) {
		c.TrustedSettings = append(c.TrustedSettings, digest(name, s.trusted[name])...)
	}
}

// Restoring comes before a checkpoint's files are put back, which counts as the work of whoever made them.
func (s *State) Restoring(c *journalv1.Checkpoint) (end func()) {
	if c.GetAgentWrote() {
		s.Mark()
	}
	s.Recall(c.GetPlantedSettings())
	if c.TrustedSettings == nil {
		return s.ProgramWorks()
	}
	end = s.AgentWorks(c.GetDirectories()...)
	s.mu.Lock()
	defer s.mu.Unlock()
	for known := range slices.Chunk(c.GetTrustedSettings(), digestBytes) {
		s.vouched[string(known)] = true
	}
	return end
}

func (s *State) tellOnce(about, code, format string, args ...any) {
	if _, told := s.told.LoadOrStore(about, true); !told {
		s.Notify(report.Notice(code, format, args...))
	}
}

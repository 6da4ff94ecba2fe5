package e2e

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/mesh"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// pastKeepalive is long enough for callers to give up a frozen peer's connection.
const pastKeepalive = 17 * time.Second

// chaosFault is an outage of one part.
type chaosFault struct {
	name, part string
	// cue is the workload that is under way when it strikes.
	cue          string
	lasts        time.Duration
	strike, mend func() error
}

// cueOf names a workload that needs a part, or one of its replicas.
func cueOf(part string) string {
	service, _, _ := strings.Cut(part, "-")
	return map[string]string{
		rpc.Gateway: "gate", rpc.Runner: "parent", rpc.Worker: "agent", rpc.Agentloop: "agent", rpc.Artifact: "ledger",
		rpc.Auth: "steps", rpc.Computer: "browser", "PostgreSQL": "ledger", "Redis": "flow", "Vault": "agent", "S3": "artifact",
	}[service]
}

// planFaults returns rounds of faults that strike together. The short form has
// each fault once, in pairs. The full form has each alone and then twice in
// pairs, adds more of the back ends', and makes some long.
func planFaults(m *mesh.Mesh, random *rand.Rand, full bool) (rounds [][]chaosFault) {
	together := []int{2}
	if full {
		together = []int{1, 2, 2}
	}
	for _, size := range together {
		faults := append(serviceFaults(m, random), backEndFaults(m, full)...)
		random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		first := len(rounds)
		for _, f := range faults {
			f.cue = cueOf(f.part)
			if f.lasts += time.Duration(200+random.IntN(800)) * time.Millisecond; full {
				f.lasts += []time.Duration{0, 0, time.Second, time.Second, chaosLease, chaosLease, 2 * chaosLease, pastKeepalive}[random.IntN(8)]
			}
			room := slices.IndexFunc(rounds[first:], func(r []chaosFault) bool { return len(r) < size && r[0].part != f.part })
			if room < 0 {
				room, rounds = len(rounds)-first, append(rounds, nil)
			}
			rounds[first+room] = append(rounds[first+room], f)
		}
	}
	return rounds
}

// serviceFaults kills and freezes each service: one of its replicas, or all.
func serviceFaults(m *mesh.Mesh, random *rand.Rand) (faults []chaosFault) {
	for _, service := range append([]string{rpc.Gateway, rpc.Worker}, rpc.Services...) {
		for _, inflict := range []func(part, name string, victims ...*servers.Process) chaosFault{killing, freezing} {
			replicas := m.Processes(service)
			if i := random.IntN(2 * len(replicas)); i < len(replicas) {
				replicas = replicas[i : i+1]
			}
			var names []string
			var victims []*servers.Process
			for _, p := range replicas {
				names, victims = append(names, p.Name), append(victims, &p.Process)
			}
			faults = append(faults, inflict(service, strings.Join(names, " and "), victims...))
		}
	}
	return faults
}

func backEndFaults(m *mesh.Mesh, full bool) []chaosFault {
	faults := []chaosFault{
		{name: "flush Redis", part: "Redis", strike: m.Redis.Flush, mend: m.Redis.Flush},
		{name: "stop PostgreSQL", part: "PostgreSQL", strike: m.Postgres.Stop, mend: m.Postgres.Start},
		{name: "seal Vault", part: "Vault", strike: m.Vault.Client.Sys().Seal, mend: m.Vault.Start},
		freezing("S3", "S3", &m.S3.Process),
	}
	if full {
		faults = append(faults, killing("S3", "S3", &m.S3.Process), killing("PostgreSQL", "PostgreSQL", &m.Postgres.Process),
			killing("Redis", "Redis", &m.Redis.Process), freezing("Redis", "Redis", &m.Redis.Process), freezing("Vault", "Vault", &m.Vault.Process))
	}
	return faults
}

func killing(part, name string, victims ...*servers.Process) chaosFault {
	return chaosFault{
		name: "kill " + name, part: part,
		strike: func() error {
			for _, p := range victims {
				p.Kill()
			}
			return nil
		},
		mend: func() error {
			var starting errgroup.Group
			for _, p := range victims {
				starting.Go(p.Start)
			}
			return starting.Wait()
		},
	}
}

func freezing(part, name string, victims ...*servers.Process) chaosFault {
	send := func(signal syscall.Signal) func() error {
		return func() (err error) {
			for _, p := range victims {
				err = errors.Join(err, p.Signal(signal))
			}
			return err
		}
	}
	f := chaosFault{name: "freeze " + name, part: part, strike: send(syscall.SIGSTOP), mend: send(syscall.SIGCONT)}
	if part == rpc.Worker {
		f.lasts = chaosLease // So that it wakes to find its runs gone.
	}
	return f
}

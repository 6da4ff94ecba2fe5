package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"time"

	"github.com/trestle-run/trestle/internal/app/embedded"
	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/testkit/mesh"
	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// withMesh calls do with the mesh of docker-compose.yml, and a client of its gateway.
func (b *bench) withMesh(do func(*mesh.Mesh, *server) error) error {
	m, err := mesh.Start(b.binary, b.path("mesh"), b.settings)
	if err != nil {
		return err
	}
	defer m.Close()
	b.settings = map[string]string{"TRESTLE_URL": m.URL, "TRESTLE_TOKEN": m.Token, "TRESTLE_CA_FILE": m.CAFile}
	s := &server{bench: b, Server: embedded.Server{URL: m.URL, Token: m.Token}}
	if s.conn, err = rpc.DialGateway(m.URL, m.CAFile); err != nil {
		return err
	}
	defer s.conn.Close()
	return do(m, s)
}

// crowd is a model that streams a word a second to each agent, until it is told to end.
type crowd struct {
	streaming, calls, bytes atomic.Int64
	end                     atomic.Bool
}

func (c *crowd) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	c.calls.Add(1)
	c.bytes.Add(int64(len(body(req))))
	c.streaming.Add(1)
	defer c.streaming.Add(-1)
	out := reply{w}
	for out.beginText(); !c.end.Load() && req.Context().Err() == nil; time.Sleep(time.Second) {
		out.text("word ")
		_ = http.NewResponseController(w).Flush()
	}
	out.text("done")
	out.end("end_turn")
}

const crowdProgram = `import { agent } from "@trestle/sdk";
export default async (agents) => {
	const answers = await Promise.all(Array.from({ length: agents }, (_, i) => agent("Talk about " + i)));
	if (!answers.every((text) => text.endsWith("done"))) throw new Error("an answer was cut");
};`

// agentStreams has many agents in the middle of a reply at once.
func agentStreams(b *bench) error {
	const runs = 10
	model := &crowd{}
	wire := httptest.NewServer(model)
	defer wire.Close()
	defer model.end.Store(true)
	b.settings = modelEnv(wire.URL)
	b.settings["TRESTLE_TRANSCRIPT_ROOM"] = "1GiB" // The default holds about 2,500 of one org's agents.
	return b.withMesh(func(m *mesh.Mesh, s *server) error {
		for _, spare := range m.Processes("agentloop")[1:] {
			spare.Kill()
		}
		if err := s.deploy("crowd", "", crowdProgram); err != nil {
			return err
		}
		model.end.Store(true)
		if err := s.run("crowd", "1"); err != nil {
			return err
		}
		pid := m.Process("agentloop", 0).PID()
		idle, err := megabytes(pid, "VmRSS")
		if err != nil {
			return err
		}
		for _, agents := range []int64{1000, 10_000} {
			model.end.Store(false)
			model.calls.Store(0)
			ended := make(chan error, runs)
			for range runs {
				go func() { ended <- s.run("crowd", fmt.Sprint(agents/runs)) }()
			}
			err := until(func() (bool, error) { return model.streaming.Load() == agents || len(ended) > 0, nil })
			time.Sleep(5 * time.Second)
			together := model.streaming.Load()
			model.end.Store(true)
			for range runs {
				err = cmp.Or(<-ended, err)
			}
			if err != nil || together != agents || model.calls.Load() != agents {
				return errors.Join(fmt.Errorf("%d agents made %d calls, %d at once", agents, model.calls.Load(), together), err)
			}
			peak, err := megabytes(pid, "VmHWM")
			if err != nil {
				return err
			}
			measure{what: fmt.Sprintf("Mesh: each of %s agents streaming through one agentloop; none failed", count(int(agents))), figure: (peak - idle) * 1e3 / float64(agents), unit: "kB"}.under(300)
		}
		return nil
	})
}

// meshCosts measures what the capacity plan rests on.
func meshCosts(b *bench) error {
	wire := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if step := stepOf(body(req)); step < 10 {
			reply{w}.read(step)
		} else {
			reply{w}.answer()
		}
	}))
	defer wire.Close()
	b.settings = modelEnv(wire.URL)
	return b.withMesh(func(m *mesh.Mesh, s *server) error {
		if err := errors.Join(durable(m.Postgres), s.deploy("noop", "", noop), s.deploy("reader", "", readerProgram)); err != nil {
			return err
		}
		return errors.Join(
			s.costs(m, "a no-op run", 500, func() error { return s.run("noop", "") }),
			s.costs(m, "a run of a 10-step agent", 300, func() error { return s.run("reader", "10") }),
		)
	})
}

// durable restarts the tests' PostgreSQL so that its commits wait for the disk, as production's do.
func durable(server *servers.PostgresServer) error {
	server.Args[slices.Index(server.Args, "fsync=off")] = "fsync=on"
	return errors.Join(server.Stop(), server.Start())
}

func (s *server) costs(m *mesh.Mesh, what string, runs int, run func() error) error {
	db, err := database.OpenPostgres(m.DatabaseURL, 1)
	if err != nil {
		return err
	}
	defer db.Close()
	pids := func(services ...string) (all []int) {
		for _, service := range services {
			for _, p := range m.Processes(service) {
				all = append(all, p.PID())
			}
		}
		return all
	}
	names := []string{"PostgreSQL", "the runners", "Redis", "Vault", "the other services"}
	sample := func() (used []float64, rows, log float64, err error) {
		for _, part := range [][]int{family(m.Postgres.PID()), pids("runner"), {m.Redis.PID()}, {m.Vault.PID()}, pids("gateway", "auth", "artifact", "agentloop")} {
			used = append(used, processorTime(part...))
		}
		err = db.Row(s.ctx, `SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'`)(&rows, &log)
		return append(used, machineTime()), rows, log, err
	}
	if _, err := rate(16, upTo(50), run); err != nil {
		return err
	}
	before, rowsBefore, logBefore, err1 := sample()
	_, err2 := rate(16, upTo(runs), run)
	after, rows, log, err3 := sample()
	if err := errors.Join(err1, err2, err3); err != nil {
		return err
	}
	each := func(i int) float64 { return (after[i] - before[i]) / float64(runs) }
	measure{what: "Mesh: processor time for " + what + ", in all", figure: each(len(names)), unit: "ms"}.note()
	for i, name := range names {
		measure{what: "… in " + name, figure: each(i), unit: "ms"}.note()
	}
	measure{what: "… its rows and indexes", figure: (rows - rowsBefore) / 1e3 / float64(runs), unit: "kB"}.note()
	measure{what: "… its write-ahead log", figure: (log - logBefore) / 1e3 / float64(runs), unit: "kB"}.note()
	return nil
}

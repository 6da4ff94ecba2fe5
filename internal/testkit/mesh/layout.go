package mesh

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

const (
	listenVariable = "TRESTLE_LISTEN"
	adminVariable  = "TRESTLE_ADMIN_LISTEN"
	// No trace viewer runs here. A test names its own collector.
	viewerVariable = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
)

// layout moves containers' hosts, ports and paths onto this machine. It refuses
// what would not work between containers, so that a mistake in the file fails here.
type layout struct {
	services map[string]*service
	// addresses maps a "runner:7421" to the loopback address of each replica.
	addresses map[string][]string
	// volumes stands for every container's root.
	volumes string
}

func newLayout(services map[string]*service, backEnds map[string]string, volumes string) (*layout, error) {
	l := &layout{services: services, addresses: map[string][]string{}, volumes: volumes}
	for address, local := range backEnds {
		l.addresses[address] = []string{local}
	}
	for name, s := range services {
		if s.Build == nil || s.Restart == "" {
			continue
		}
		listeners := []string{adminVariable}
		if s.Command[0] == "serve" {
			listeners = append(listeners, listenVariable)
		}
		for _, variable := range listeners {
			port := s.Environment[variable]
			if port == nil || !strings.HasPrefix(*port, ":") {
				return nil, fmt.Errorf("%s must set %s to :PORT, or it cannot be moved to loopback", name, variable)
			}
			free, err := servers.FreePorts(s.replicas())
			if err != nil {
				return nil, err
			}
			for _, local := range free {
				l.addresses[name+*port] = append(l.addresses[name+*port], "127.0.0.1:"+local)
			}
		}
		for _, port := range s.Ports {
			if l.addresses["localhost:"+port.Published] = l.addresses[name+":"+port.Target.String()]; l.addresses["localhost:"+port.Published] == nil {
				return nil, fmt.Errorf("%s publishes port %s, on which it does not listen", name, port.Target)
			}
		}
	}
	return l, nil
}

// listener is where a replica listens in place of what the variable says.
func (l *layout) listener(name string, replica int, variable string) string {
	return l.addresses[name+*l.services[name].Environment[variable]][replica]
}

// settings returns a replica's arguments and variables.
func (l *layout) settings(name string, replica int) (args []string, env map[string]string, err error) {
	s := l.services[name]
	var problems []error
	move := func(text string) string {
		text = hostPort.ReplaceAllStringFunc(text, func(match string) string {
			parts := hostPort.FindStringSubmatch(match)
			local, err := l.address(name, parts[2], parts[3])
			problems = append(problems, err)
			return parts[1] + local + parts[4]
		})
		return absolutePath.ReplaceAllStringFunc(text, func(match string) string {
			lead, path, _ := strings.Cut(match, "/")
			local, err := l.path(name, "/"+path)
			problems = append(problems, err)
			return lead + local
		})
	}
	for _, arg := range slices.Concat(s.Entrypoint, s.Command) {
		args = append(args, move(arg))
	}
	env = map[string]string{}
	for variable, value := range s.Environment {
		switch {
		case value == nil, variable == viewerVariable:
		case variable == listenVariable, variable == adminVariable:
			env[variable] = l.listener(name, replica, variable)
		default:
			env[variable] = move(*value)
		}
	}
	return args, env, errors.Join(problems...)
}

var (
	hostPort     = regexp.MustCompile(`(^|//|[@,= ])([a-z][a-z0-9-]*):(\d+)($|[/&?, ])`)
	absolutePath = regexp.MustCompile(`(^|[ =])/[\w./-]+`)
)

func (l *layout) address(from, host, port string) (string, error) {
	local := l.addresses[host+":"+port]
	if local == nil {
		return "", fmt.Errorf("%s names %s:%s, where nothing listens", from, host, port)
	}
	if to := l.services[host]; to != nil {
		shared := func(network string) bool { _, ok := to.Networks[network]; return ok }
		if !slices.ContainsFunc(slices.Collect(maps.Keys(l.services[from].Networks)), shared) {
			return "", fmt.Errorf("%s names %s, but they share no network", from, host)
		}
	}
	return strings.Join(local, ","), nil
}

func (l *layout) path(name, path string) (string, error) {
	within := func(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }
	for _, volume := range l.services[name].Volumes {
		switch {
		case volume.Type == "bind" && within(path, volume.Target):
			return volume.Source + strings.TrimPrefix(path, volume.Target), nil
		case volume.Type != "bind" && (within(path, volume.Target) || within(volume.Target, path)):
			return filepath.Join(l.volumes, path), nil
		}
	}
	return "", fmt.Errorf("%s names %s, which is in none of its volumes", name, path)
}

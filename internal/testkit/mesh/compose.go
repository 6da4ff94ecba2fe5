package mesh

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/trestle-run/trestle/internal/testkit/servers"
)

// service is the part of a Compose service that the harness acts on.
type service struct {
	// Build is set for the services that run in Trestle's own image.
	Build *struct{}
	Image string
	// Entrypoint is nil where it is the image's, which is trestle.
	Entrypoint, Command []string
	Environment         map[string]*string
	// Restart is empty for a job, which runs once and ends.
	Restart   string
	Deploy    struct{ Replicas int }
	DependsOn map[string]struct{} `json:"depends_on"`
	Networks  map[string]*struct{}
	Volumes   []struct{ Type, Source, Target string }
	Ports     []struct {
		Published string
		Target    json.Number
	}
}

func (s *service) replicas() int { return max(s.Deploy.Replicas, 1) }

// repository is the nearest directory, from the working one up, that holds the
// Compose file.
func repository() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "docker-compose.yml")); err == nil {
			return dir, nil
		}
	}
	return "", errors.Join(errors.New("docker-compose.yml was not found; run this inside the repository"), err)
}

// readCompose has Compose itself check and resolve the file, with the given
// variables and none of the user's.
func readCompose(root string, variables ...string) (map[string]*service, error) {
	program, err := servers.Find("docker-compose")
	if err != nil {
		return nil, err
	}
	var complaints bytes.Buffer
	cmd := exec.Command(program, "--file", "docker-compose.yml", "--env-file", os.DevNull, "config", "--format", "json")
	cmd.Dir, cmd.Stderr, cmd.Env = root, &complaints, append([]string{"HOME=" + root}, variables...)
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("docker-compose config: %w\n%s", err, &complaints)
	}
	var project struct{ Services map[string]*service }
	// The output is a Compose file again, in which $$ stands for $.
	err = json.Unmarshal(bytes.ReplaceAll(output, []byte("$$"), []byte("$")), &project)
	return project.Services, err
}

package embedded

import (
	"encoding/json"
	"os"

	"github.com/google/renameio/v2"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Server is where to find a server, as stored in the data directory.
type Server struct {
	Version int    `json:"version"`
	URL     string `json:"url"`
	Token   string `json:"token"`
	CAFile  string `json:"caFile,omitempty"`
}

// Save writes s for its owner's eyes only.
func (s Server) Save(file string) error {
	s.Version = 1
	text, _ := json.Marshal(s) // Strings always encode.
	return renameio.WriteFile(file, append(text, '\n'), 0o600, renameio.WithStaticPermissions(0o600))
}

// LoadServer reads what Save wrote.
func LoadServer(file string) (s Server, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return s, err
	}
	if err := json.Unmarshal(text, &s); err != nil || s.Version != 1 {
		return s, fault.New(fault.Validation, "%s is damaged, or from a newer Trestle", file).WithHint("delete it")
	}
	return s, nil
}

package objects

import (
	"context"
	"fmt"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/database"
)

// lastingBytes returns how much an org would still store, at the least, if all its recordings were given
// up: its artifacts, the snapshots that the runner names, and the uploads that are within their grace.
func (s *Store) lastingBytes(ctx context.Context, org string) (int64, error) {
	digests, err := s.Lasting(ctx, org)
	if err != nil {
		return 0, err
	}
	args, marks := []any{org, s.Now().UnixMicro()}, []string{"''"}
	for _, digest := range digests {
		args = append(args, digest)
		marks = append(marks, fmt.Sprint("$", len(args)))
	}
	return database.Column[int64](s.DB.Row(ctx, `WITH RECURSIVE lasting (id) AS (
			SELECT id FROM artifact_objects WHERE org_id = $1 AND NOT doomed AND digest IN (`+strings.Join(marks, ",")+`)
			UNION SELECT id FROM artifact_objects o WHERE check_at > 0 AND check_at > $2 AND org_id = $1 AND NOT doomed
				AND NOT EXISTS (SELECT 1 FROM artifact_references WHERE manifest_id = o.id)
				AND NOT EXISTS (SELECT 1 FROM artifact_links WHERE pack_id = o.id)
			UNION SELECT l.pack_id FROM artifact_links l JOIN lasting ON l.manifest_id = lasting.id)
		SELECT CAST((SELECT coalesce(sum(bytes), 0) FROM artifact_objects WHERE id IN (SELECT id FROM lasting))
			+ (SELECT coalesce(sum(bytes), 0) FROM artifact_files WHERE org_id = $1 AND state <> 'dropped') AS BIGINT)`, args...))
}

package store

import "github.com/trestle-run/trestle/internal/platform/database"

// DB lets a test damage rows.
func (s *Store) DB() *database.DB { return s.db }

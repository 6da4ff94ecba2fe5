// Package objects keeps the packs and manifests of snapshots.
//
// A reference holds a manifest, and a manifest holds its packs and the earlier
// manifests that it builds on. All that adds such a hold, or dooms an object that
// has none, runs under the org's lock. A doomed object is never held again, and
// the same bytes uploaded anew get another key. So a crash or a race can waste
// space or refuse a save, but what is held reads.
package objects

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"gocloud.dev/blob"
	"gocloud.dev/gcerrors"

	"github.com/trestle-run/trestle/internal/platform/database"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/internal/workflow/snapshot"
	"github.com/trestle-run/trestle/services/artifact/internal/blobs"
	"github.com/trestle-run/trestle/services/artifact/internal/quota"
)

// Store is the objects of every org. All fields are required but Evicting, and GiveUp and Lasting, which go together.
type Store struct {
	DB     *database.DB
	Bucket *blob.Bucket
	Quota  quota.Quota
	// Checking is the room for the manifests that are being checked on their way in.
	Checking *rpc.BytePool
	// Grace is how long an upload is kept though nothing holds it.
	Grace time.Duration
	Now   func() time.Time
	// Evicting, if set, calls charge, and drops what can be made again for as long as the quota refuses it.
	Evicting func(ctx context.Context, org string, bytes int64, charge func() error) error
	// GiveUp has up to limit of an org's recordings released, and returns how many.
	GiveUp func(ctx context.Context, org string, limit uint32) (uint32, error)
	// Lasting returns the digests of snapshots that the org would keep even without its recordings.
	Lasting func(ctx context.Context, org string) ([]string, error)
}

const (
	kindPack     = "pack"
	kindManifest = "manifest"
	// linksAtOnce stays well within the parameters that a statement may have.
	linksAtOnce = 1000
	// readable selects the objects of the org $1 that may be read and held.
	readable = ` FROM artifact_objects WHERE org_id = $1 AND NOT doomed AND written AND `
	// inScope selects those that the scope $2 may use. Knowing a digest is not enough.
	inScope = `(NOT scoped OR CAST($2 AS TEXT) = '' OR
		EXISTS (SELECT 1 FROM artifact_uploaders u WHERE u.object_id = artifact_objects.id AND u.scope_id = $2)) AND `
)

// Caller is who uploads or reads. Scope is a run's workspace scope; without one,
// all of the org's objects are in reach.
type Caller struct{ Org, Scope string }

func key(org, id string) string { return "orgs/" + org + "/snapshots/" + id }

func missing(what string) error {
	return fault.New(fault.NotFound, "%s is not stored", what).WithHint("it may have been cleaned up since a reset")
}

// PutPack stores a pack. Storing it again repairs a damaged copy.
func (s *Store) PutPack(ctx context.Context, by Caller, digest string, data []byte) error {
	return s.put(ctx, by, kindPack, digest, data, nil)
}

// PutManifest checks and stores a manifest whose packs and bases are all stored.
func (s *Store) PutManifest(ctx context.Context, by Caller, digest string, data []byte) error {
	room, err := ReserveManifests(ctx, s.Checking, by.Org, snapshot.DecodedSize(data))
	if err != nil {
		return err
	}
	packs, bases, err := snapshot.Needs(data)
	room.Release()
	if err != nil {
		return err
	}
	return s.put(ctx, by, kindManifest, digest, data, map[string][]string{kindPack: packs, kindManifest: bases})
}

// put stores an object, which holds the objects in needs, by their kind.
func (s *Store) put(ctx context.Context, by Caller, kind, digest string, data []byte, needs map[string][]string) error {
	if snapshot.Digest(data) != digest {
		return fault.New(fault.Validation, "the data does not match the digest %s", digest).WithHint("send it again")
	}
	var id string
	org := by.Org
	err := s.WithRoom(ctx, org, int64(len(data)), func() error {
		return quota.Locked(ctx, s.DB, org, func(tx database.Querier) (err error) {
			id, err = s.reserve(ctx, tx, by, kind, digest, int64(len(data)))
			if err != nil {
				return err
			}
			for neededKind, digests := range needs {
				for some := range slices.Chunk(digests, linksAtOnce) {
					if err := link(ctx, tx, by, id, neededKind, some); err != nil {
						return err
					}
				}
			}
			return nil
		})
	})
	if err != nil {
		return err
	}
	if err := blobs.Write(ctx, s.Bucket, key(org, id), func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	}); err != nil {
		return err
	}
	n, err := s.DB.WriteCount(ctx, `UPDATE artifact_objects SET written = TRUE WHERE id = $1 AND NOT doomed`, id)
	if err == nil && n == 0 {
		_ = s.Bucket.Delete(ctx, key(org, id)) // The sweep may have come before the bytes.
		return missing("the upload of " + digest)
	}
	return err
}

func (s *Store) reserve(ctx context.Context, tx database.Querier, by Caller, kind, digest string, bytes int64) (string, error) {
	fresh := rpc.NewID()
	var id, storedKind string
	err := tx.Row(ctx, `INSERT INTO artifact_objects (id, org_id, digest, kind, bytes, written, doomed, check_at, scoped)
		VALUES ($1, $2, $3, $4, $5, FALSE, FALSE, $6, $7)
		ON CONFLICT (org_id, digest) WHERE NOT doomed DO UPDATE SET check_at = $6 RETURNING id, kind`,
		fresh, by.Org, digest, kind, bytes, s.Now().Add(s.Grace).UnixMicro(), by.Scope != "")(&id, &storedKind)
	switch {
	case err != nil:
		return "", err
	case storedKind != kind:
		return "", fault.New(fault.Validation, "%s is stored as a %s", digest, storedKind)
	case id == fresh:
		err = s.Quota.Charge(ctx, tx, by.Org, bytes)
	}
	if err == nil {
		err = tx.Exec(ctx, `INSERT INTO artifact_uploaders (org_id, object_id, scope_id) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`, by.Org, id, by.Scope)
	}
	return id, err
}

// link makes the manifest id hold some objects. The column pack_id names a base too.
func link(ctx context.Context, tx database.Querier, by Caller, id, kind string, digests []string) error {
	args, marks := []any{by.Org, by.Scope, kind}, make([]string, len(digests))
	for i, digest := range digests {
		args = append(args, digest)
		marks[i] = fmt.Sprint("$", len(args))
	}
	usable := readable + inScope + `kind = $3 AND digest IN (` + strings.Join(marks, ",") + `)`
	if found, err := database.Column[int](tx.Row(ctx, `SELECT count(*)`+usable, args...)); err != nil {
		return err
	} else if found != len(digests) {
		return missing("a " + kind + " of the snapshot")
	}
	return tx.Exec(ctx, fmt.Sprintf(`INSERT INTO artifact_links (org_id, manifest_id, pack_id)
		SELECT org_id, CAST($%d AS TEXT), id%s ON CONFLICT DO NOTHING`, len(args)+1, usable), append(args, id)...)
}

// Get reads an object. The snapshot package checks what it uses of it.
func (s *Store) Get(ctx context.Context, by Caller, digest string) ([]byte, error) {
	return s.head(ctx, by, digest, rpc.MaxMessageBytes)
}

// head reads at most limit of an object's first bytes.
func (s *Store) head(ctx context.Context, by Caller, digest string, limit int64) ([]byte, error) {
	var size int64
	find := func() (id string, err error) {
		err = s.DB.Row(ctx, `SELECT id, bytes`+readable+inScope+`digest = $3`, by.Org, by.Scope, digest)(&id, &size)
		return id, database.OrMissing(err, missing(digest))
	}
	id, err := find()
	if err != nil {
		return nil, err
	}
	if err := rpc.ReserveAnswer(ctx, by.Org, min(size, limit)); err != nil {
		return nil, err
	}
	data, err := s.read(ctx, key(by.Org, id), limit)
	if gcerrors.Code(err) != gcerrors.NotFound {
		return data, blobs.Unavailable(err)
	}
	if _, err := find(); err != nil { // A sweep came between.
		return nil, err
	}
	return nil, snapshot.Damaged(digest)
}

func (s *Store) read(ctx context.Context, key string, limit int64) ([]byte, error) {
	r, err := s.Bucket.NewReader(ctx, key, nil)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	data := make([]byte, min(r.Size(), limit)) // Growing it would cost a tenth of a restore.
	_, err = io.ReadFull(r, data)
	return data, err
}

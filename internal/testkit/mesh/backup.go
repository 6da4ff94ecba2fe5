package mesh

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/filetree"
)

// bucketName is the one in docker-compose.yml.
const bucketName = "trestle"

// The parts of a backup. Backups of releases are kept, so these never change.
const (
	rowsFile    = "postgres.dump"
	secretsFile = "vault.json"
	keyFile     = "owner.key"
	objectsDir  = "bucket"
)

// Backup stops Trestle's processes, and copies all that they have stored into
// dir, but for Vault's Transit keys, which cannot leave it.
func (m *Mesh) Backup(ctx context.Context, dir string) error {
	// Workers first, which need the runner to give their runs back.
	for _, p := range slices.Concat(m.Processes("worker"), m.All()) {
		if err := p.Stop(); err != nil {
			return err
		}
	}
	secrets := map[string]map[string]any{}
	if err := m.readSecrets(ctx, "", secrets); err != nil {
		return err
	}
	encoded, err := json.Marshal(secrets)
	if err != nil {
		return err
	}
	files := map[string][]byte{secretsFile: encoded, keyFile: []byte(m.Token)}
	bucket, err := m.S3.Open(ctx, bucketName)
	if err != nil {
		return err
	}
	defer bucket.Close()
	objects, listed := bucket.List(nil).All(ctx)
	for object := range objects {
		if files[path.Join(objectsDir, object.Key)], err = bucket.ReadAll(ctx, object.Key); err != nil {
			return err
		}
	}
	if err := cmp.Or(listed(), filetree.Write(dir, files)); err != nil {
		return err
	}
	return m.Postgres.Run(ctx, "pg_dump", "--format=custom", "--file", filepath.Join(dir, rowsFile), m.DatabaseURL)
}

func (m *Mesh) readSecrets(ctx context.Context, under string, all map[string]map[string]any) error {
	listed, err := m.Vault.Client.Logical().ListWithContext(ctx, "secret/metadata/"+under)
	if err != nil || listed == nil {
		return err
	}
	for _, key := range listed.Data["keys"].([]any) {
		name := under + key.(string)
		if strings.HasSuffix(name, "/") {
			if err := m.readSecrets(ctx, name, all); err != nil {
				return err
			}
			continue
		}
		secret, err := m.Vault.Client.KVv2("secret").Get(ctx, name)
		if err != nil {
			return err
		}
		all[name] = secret.Data
	}
	return nil
}

// restore fills the empty back ends from what Backup wrote.
func (m *Mesh) restore(ctx context.Context, dir string) error {
	backup := os.DirFS(dir)
	key, err1 := fs.ReadFile(backup, keyFile)
	encoded, err2 := fs.ReadFile(backup, secretsFile)
	var secrets map[string]map[string]any
	if err := cmp.Or(err1, err2, json.Unmarshal(encoded, &secrets)); err != nil {
		return err
	}
	for name, data := range secrets {
		if _, err := m.Vault.Client.KVv2("secret").Put(ctx, name, data); err != nil {
			return err
		}
	}
	for _, job := range []string{"passwords", "bucket"} {
		if _, err := m.runJob(job); err != nil {
			return err
		}
	}
	bucket, err := m.S3.Open(ctx, bucketName)
	if err != nil {
		return err
	}
	defer bucket.Close()
	return errors.Join(
		filetree.Write(m.layout.volumes, map[string][]byte{ownerKey: key}),
		m.Postgres.Run(ctx, "pg_restore", "--exit-on-error", "--dbname", m.DatabaseURL, filepath.Join(dir, rowsFile)),
		fs.WalkDir(backup, objectsDir, func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			data, err := fs.ReadFile(backup, name)
			return cmp.Or(err, bucket.WriteAll(ctx, strings.TrimPrefix(name, objectsDir+"/"), data, nil))
		}))
}

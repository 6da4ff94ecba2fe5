package serve

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/spf13/pflag"

	"github.com/trestle-run/trestle/internal/app/doctor"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/services/artifact"
	"github.com/trestle-run/trestle/services/auth"
)

// BackendChecks try each of the mesh's back ends whose address is set, with the
// services' own settings, which it registers.
func BackendChecks(f *pflag.FlagSet) []doctor.Check {
	quiet := func() *member { return &member{process: &process{log: slog.New(slog.DiscardHandler)}} }
	openDB, openRedis, bucketURL := quiet().postgres(f), quiet().redis(f), bucketFlag(f)
	var vault auth.VaultConfig
	vault.Flags(f)

	check := func(name, flag, passed, fix string, try func(context.Context) error) doctor.Check {
		return doctor.Check{Name: name, Fix: fix, Run: func(ctx context.Context) (string, error) {
			if f.Lookup(flag).Value.String() == "" {
				return "", doctor.Skip(flag)
			}
			return passed, cause(try(ctx))
		}}
	}
	return []doctor.Check{
		check("postgres", "database-url", "signed in, and may make tables",
			"check that PostgreSQL is up, and the user, password and database in --database-url", func(ctx context.Context) error {
				db, err := openDB()
				if err != nil {
					return err
				}
				defer db.Close()
				var allowed bool
				if err := db.Row(ctx, "SELECT coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)")(&allowed); err != nil || allowed {
					return err
				}
				return fault.New(fault.Forbidden, "the user may not make tables, which migrations do").WithHint("make it the database's owner, or grant it CREATE on the schema")
			}),
		check("redis", "redis-url", "signed in", "check that Redis is up, and the password in --redis-url", func(ctx context.Context) error {
			client, err := openRedis()
			if err != nil {
				return err
			}
			defer client.Close()
			_, err = client.Do(ctx, "PING")
			return err
		}),
		check("vault", "vault-addr", "stored, read and deleted a secret, and signed",
			"check that Vault is up and unsealed, the login, and that its policy covers --vault-mount and --vault-transit-mount",
			func(ctx context.Context) error { return checkVault(ctx, vault) }),
		check("s3", "bucket-url", "stored, read and deleted an object",
			"check that the bucket in --bucket-url exists, and that the AWS credentials may put, get and delete in it",
			func(ctx context.Context) error { return checkBucket(ctx, *bucketURL) }),
	}
}

// cause drops the "unavailable" with which a store hides the reason from clients.
func cause(err error) error {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && fault.Is(err, fault.Unavailable) {
		parts := joined.Unwrap()
		return errors.New(parts[len(parts)-1].Error())
	}
	return err
}

func checkVault(ctx context.Context, config auth.VaultConfig) error {
	store, closeVault, err := auth.OpenVault(config, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	defer closeVault()
	probe := "doctor/" + rpc.NewID()
	if err := store.Put(ctx, probe, "probe"); err != nil {
		return err
	}
	_, _, readErr := store.Get(ctx, probe)
	if err := cmp.Or(readErr, store.Delete(ctx, probe)); err != nil {
		return err
	}
	const key = "doctor" // One for all checks, as the policy lets no key be deleted.
	if _, err := store.PublicKey(ctx, key); err != nil {
		return err
	}
	_, err = store.Sign(ctx, key, []byte("probe"))
	return err
}

func checkBucket(ctx context.Context, address string) error {
	bucket, err := artifact.OpenS3(ctx, address)
	if err != nil {
		return err
	}
	defer bucket.Close()
	probe := "doctor/" + rpc.NewID()
	if err := bucket.WriteAll(ctx, probe, []byte("probe"), nil); err != nil {
		return err
	}
	_, readErr := bucket.ReadAll(ctx, probe)
	return cmp.Or(readErr, bucket.Delete(ctx, probe))
}

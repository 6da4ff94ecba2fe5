package attempt

import (
	"context"
	"io"

	artifactv1 "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	"github.com/trestle-run/trestle/internal/platform/rpc"
	"github.com/trestle-run/trestle/worker/internal/packages"
)

func (a *attempt) packageKey() packages.Key {
	return packages.Key{Org: a.assignment.GetOrgId(), Digest: a.assignment.GetPackageDigest()}
}

func (a *attempt) downloadPackage(ctx context.Context) (io.Reader, error) {
	stream, err := a.Archives.DownloadPackage(ctx, &artifactv1.DownloadPackageRequest{Digest: a.assignment.GetPackageDigest()})
	if err != nil {
		return nil, err
	}
	return rpc.ChunkReader(stream.Recv), nil
}

func (a *attempt) placePackage(ctx context.Context) error {
	return a.Observe(rpc.Retry(ctx, func() error {
		return a.Packages.Place(ctx, a.packageKey(), a.downloadPackage, a.process.Dirs.Package())
	}))
}

// readPackage is for what is needed of the package before the run has a process.
func (a *attempt) readPackage(ctx context.Context, read func(dir string, files []string) error) error {
	return a.Observe(rpc.Retry(ctx, func() error { return a.Packages.Read(ctx, a.packageKey(), a.downloadPackage, read) }))
}

package snapshot

import (
	"archive/tar"
	"context"
	"io"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// WriteTar writes m's tree as a tar archive.
func WriteTar(ctx context.Context, source Source, m *Manifest, w io.Writer) error {
	packs, _ := lru.New[sum, []byte](16) // Fails only for a size below 1.
	archive := tar.NewWriter(w)
	var buffer []byte
	for _, e := range m.Entries {
		header := &tar.Header{Name: e.Path, Mode: int64(e.Mode), Size: e.Size, ModTime: time.Unix(e.Seconds, e.Nanos), Format: tar.FormatPAX}
		switch e.Kind {
		case Directory:
			header.Typeflag, header.Name = tar.TypeDir, e.Path+"/"
		case Link:
			header.Typeflag, header.Linkname, header.Mode = tar.TypeSymlink, e.Target, 0o777
		}
		err := archive.WriteHeader(header)
		if err != nil {
			return err
		}
		for _, c := range e.chunks {
			data, held := packs.Get(c.pack.sum)
			if !held {
				if data, err = source.Get(ctx, spell(c.pack.sum)); err != nil {
					return err
				}
				packs.Add(c.pack.sum, data)
			}
			plain, err := c.open(data, &buffer)
			if err == nil {
				_, err = archive.Write(plain)
			}
			if err != nil {
				return err
			}
		}
	}
	return archive.Close()
}

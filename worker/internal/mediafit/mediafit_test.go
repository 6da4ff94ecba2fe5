package mediafit_test

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
	"github.com/trestle-run/trestle/worker/internal/mediafit"
)

func TestMain(m *testing.M) {
	mediafit.Main()
	os.Exit(m.Run())
}

// noise returns a PNG that does not compress.
func noise(t *testing.T, side int) []byte {
	picture := image.NewNRGBA(image.Rect(0, 0, side, side))
	_, _ = rand.NewChaCha8([32]byte{}).Read(picture.Pix)
	var out bytes.Buffer
	if err := (&png.Encoder{CompressionLevel: png.NoCompression}).Encode(&out, picture); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

// claiming returns a tiny PNG whose header claims so many pixels.
func claiming(side uint32) []byte {
	file := fakemodel.PNG(1, 1)
	binary.BigEndian.PutUint32(file[16:], side)
	binary.BigEndian.PutUint32(file[20:], side)
	binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
	return file
}

// inflating returns a PDF of a few kilobytes whose index unpacks to gigabytes.
func inflating() []byte {
	var once, twice bytes.Buffer
	inner, _ := zlib.NewWriterLevel(&once, zlib.BestSpeed)
	_, _ = inner.Write(make([]byte, 1<<20))
	_ = inner.Flush()
	start := once.Len()
	_, _ = inner.Write(make([]byte, 1<<20))
	_ = inner.Flush()
	outer := zlib.NewWriter(&twice)
	_, _ = outer.Write(slices.Concat(once.Bytes(), bytes.Repeat(once.Bytes()[start:], 2000)))
	_ = outer.Close()
	return fmt.Appendf(nil, "%%PDF-1.5\n1 0 obj\n<</Type /XRef /Size 2 /W [1 1 1] /Root 1 0 R /Filter [/FlateDecode /FlateDecode] /Length %d>>\n"+
		"stream\n%s\nendstream\nendobj\nstartxref\n9\n%%%%EOF\n", twice.Len(), twice.Bytes())
}

func TestFit(t *testing.T) {
	long := fakemodel.PDF(101)
	for name, c := range map[string]struct {
		file  []byte
		pages mediafit.Pages
		want  string
	}{
		"a small image":       {file: fakemodel.PNG(2000, 9), want: "image/png 2000x9: ."},
		"a tall image":        {file: fakemodel.PNG(100, 8001), want: "image/png 25x2000: Scaled to 25 by 2000 pixels, from 100 by 8001"},
		"a line":              {file: fakemodel.PNG(9000, 1), want: "image/png 2000x1"},
		"5.9 MB":              {file: noise(t, 1215), want: "image/jpeg 1215x1215: Scaled"},
		"a truncated image":   {file: noise(t, 99)[:9999], want: "damaged or incomplete"},
		"only a signature":    {file: []byte("GIF89a"), want: "damaged or incomplete"},
		"billions of pixels":  {file: claiming(60_000), want: "60000 by 60000 pixels, and the limit is 64 million"},
		"a short PDF":         {file: fakemodel.PDF(20), want: "application/pdf 20p: ."},
		"a long PDF":          {file: long, want: "application/pdf 20p: Pages 1-20 of 101 shown. Continue with offset 21."},
		"too many pages":      {file: long, pages: mediafit.Pages{First: 2, Count: 2000}, want: "20p: Pages 2-21 of 101"},
		"the last page":       {file: long, pages: mediafit.Pages{First: 101}, want: "1p: Pages 101-101 of 101 shown.."},
		"past the last page":  {file: long, pages: mediafit.Pages{First: 102}, want: "offset 102 is past its last page, 101"},
		"a truncated PDF":     {file: long[:99], want: "damaged"},
		"a PDF that inflates": {file: inflating(), want: "more than 512 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fitted, err := mediafit.Fit(t.Context(), bytes.NewReader(c.file), c.pages)
			got := fmt.Sprintf("%s: %s.", fakemodel.Media{Type: fitted.MimeType, Data: string(fitted.Data)}, fitted.Note)
			if err != nil {
				got = err.Error()
			} else if len(fitted.Data) > 3_750_000 || (fitted.Note == "") != bytes.Equal(fitted.Data, c.file) {
				t.Errorf("got %d bytes of %d, with the note %q", len(fitted.Data), len(c.file), fitted.Note)
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestAScaledPhotographIsUpright(t *testing.T) {
	picture := image.NewGray(image.Rect(0, 0, 2400, 120))
	for i := range 60 * 60 {
		picture.SetGray(i%60, i/60, color.Gray{Y: 255})
	}
	var plain bytes.Buffer
	if err := jpeg.Encode(&plain, picture, nil); err != nil {
		t.Fatal(err)
	}
	// Each orientation takes the white corner, which is stored at the top left, elsewhere.
	for orientation, corner := range map[byte]image.Point{1: {0, 0}, 3: {1999, 99}, 6: {99, 0}, 8: {0, 1999}} {
		exif := "\xff\xe1\x00\x22Exif\x00\x00MM\x00\x2a\x00\x00\x00\x08\x00\x01\x01\x12\x00\x03\x00\x00\x00\x01\x00" + string(orientation) + "\x00\x00\x00\x00\x00\x00"
		file := &agentloopv1.Media{MimeType: "image/jpeg", Data: slices.Insert(slices.Clone(plain.Bytes()), 2, []byte(exif)...)}
		if _, err := mediafit.Shrink(t.Context(), file, mediafit.MaxSide); err != nil {
			t.Fatal(err)
		}
		scaled, err := jpeg.Decode(bytes.NewReader(file.GetData()))
		if err != nil {
			t.Fatal(err)
		}
		if red, _, _, _ := scaled.At(corner.X, corner.Y).RGBA(); red < 0xf000 {
			t.Errorf("orientation %d: %v of %v is not white", orientation, corner, scaled.Bounds())
		}
	}
}

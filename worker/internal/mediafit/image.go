package mediafit

import (
	"bytes"
	"errors"
	"fmt"
	"image"
	_ "image/gif" // Providers take GIF too.
	"image/jpeg"
	"image/png"

	"golang.org/x/image/draw"
	"golang.org/x/image/math/f64"
	_ "golang.org/x/image/webp" // They take WebP too.
)

const maxPixels = 64_000_000

func fitImage(data []byte, mimeType string) (Fitted, error) {
	size, _, err := image.DecodeConfig(bytes.NewReader(data))
	if err == nil && int64(size.Width)*int64(size.Height) > maxPixels {
		return Fitted{}, fmt.Errorf("it has %d by %d pixels, and the limit is %d million; make a smaller copy", size.Width, size.Height, maxPixels/1_000_000)
	}
	fits := len(data) <= maxImageBytes && max(size.Width, size.Height) <= MaxSide
	source, _, err := image.Decode(bytes.NewReader(data))
	_, rareJPEG := errors.AsType[jpeg.UnsupportedError](err)
	switch sound := rareJPEG || isAnimatedWebP(data); {
	case err == nil && source.Bounds().Empty():
		return Fitted{}, errors.New("it has no pixels")
	case fits && (err == nil || sound): // Providers decode some kinds that Go does not.
		return Fitted{MimeType: mimeType, Data: data}, nil
	case err != nil && sound:
		return Fitted{}, errors.New("it is too large, and of a kind that cannot be scaled; make a PNG of it")
	case err != nil:
		return Fitted{}, fmt.Errorf("it is damaged or incomplete (%w)", err)
	}
	turn := orientation(data)
	width, height := turn.size(source.Bounds().Dx(), source.Bounds().Dy())
	for side := min(max(width, height), MaxSide); ; side = side * 3 / 4 {
		scaled := scale(source, turn, side)
		fitted, err := encode(scaled, mimeType)
		if err != nil || len(fitted.Data) <= maxImageBytes {
			fitted.Note = fmt.Sprintf("Scaled to %d by %d pixels, from %d by %d and %d bytes.",
				scaled.Bounds().Dx(), scaled.Bounds().Dy(), width, height, len(data))
			return fitted, err
		}
	}
}

func isAnimatedWebP(data []byte) bool {
	return len(data) > 20 && string(data[8:16]) == "WEBPVP8X" && data[20]&2 != 0
}

// scale returns source upright, with side as its longer side.
func scale(source image.Image, t turn, side int) *image.RGBA {
	from := source.Bounds()
	width, height := t.size(from.Dx(), from.Dy())
	longer := max(width, height)
	to := image.Rect(0, 0, max((width*side+longer/2)/longer, 1), max((height*side+longer/2)/longer, 1))
	x, y := float64(to.Dx())/float64(width), float64(to.Dy())/float64(height)
	var left, top float64
	if t.flipX {
		x, left = -x, float64(to.Dx())
	}
	if t.flipY {
		y, top = -y, float64(to.Dy())
	}
	m := f64.Aff3{x, 0, left, 0, y, top}
	if t.transpose {
		m = f64.Aff3{0, x, left, y, 0, top}
	}
	// A GIF's frame need not begin at the origin, and is never turned.
	m[2], m[5] = m[2]-x*float64(from.Min.X), m[5]-y*float64(from.Min.Y)
	scaled := image.NewRGBA(to)
	var how draw.Transformer = draw.BiLinear
	if side == longer { // No pixel is mixed with another, so the quick way loses nothing.
		how = draw.NearestNeighbor
	}
	// Scale would hold 32 bytes for each pixel of a half-scaled copy, and Transform holds none.
	how.Transform(scaled, m, source, from, draw.Src, nil)
	return scaled
}

// encode prefers PNG for what was no photograph, as it keeps text sharp.
func encode(scaled *image.RGBA, was string) (Fitted, error) {
	var out bytes.Buffer
	if was != "image/jpeg" {
		if err := png.Encode(&out, scaled); err != nil || out.Len() <= maxImageBytes {
			return Fitted{MimeType: "image/png", Data: out.Bytes()}, err
		}
		out.Reset()
	}
	// In a JPEG, what was transparent would be black.
	opaque := image.NewRGBA(scaled.Bounds())
	draw.Draw(opaque, opaque.Bounds(), image.White, image.Point{}, draw.Src)
	draw.Draw(opaque, opaque.Bounds(), scaled, image.Point{}, draw.Over)
	err := jpeg.Encode(&out, opaque, &jpeg.Options{Quality: 85})
	return Fitted{MimeType: "image/jpeg", Data: out.Bytes()}, err
}

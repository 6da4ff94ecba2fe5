package mediafit

import (
	"bytes"
	"encoding/binary"
)

// turn is what makes a photograph upright: first the transposition, then the flips.
type turn struct{ transpose, flipX, flipY bool }

// turns has the turn for each value of Exif's orientation.
var turns = map[uint16]turn{
	2: {flipX: true}, 3: {flipX: true, flipY: true}, 4: {flipY: true},
	5: {transpose: true}, 6: {transpose: true, flipX: true}, 7: {true, true, true}, 8: {transpose: true, flipY: true},
}

func (t turn) size(width, height int) (int, int) {
	if t.transpose {
		return height, width
	}
	return width, height
}

// orientation reads how the camera was held, which a scaled copy no longer says.
func orientation(file []byte) turn {
	const orientationTag, entryBytes = 0x0112, 12
	_, exif, _ := bytes.Cut(file[:min(len(file), 128<<10)], []byte("Exif\x00\x00"))
	if !bytes.HasPrefix(file, []byte("\xff\xd8")) || len(exif) < 8 {
		return turn{}
	}
	var order binary.ByteOrder = binary.BigEndian
	if exif[0] == 'I' {
		order = binary.LittleEndian
	}
	at := int(order.Uint32(exif[4:]))
	if at+2 > len(exif) {
		return turn{}
	}
	entries := exif[at+2:]
	for range min(int(order.Uint16(exif[at:])), len(entries)/entryBytes) {
		if order.Uint16(entries) == orientationTag {
			return turns[order.Uint16(entries[8:])]
		}
		entries = entries[entryBytes:]
	}
	return turn{}
}

package snapshot

import (
	"bytes"
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
)

// An encrypted pack is this magic, a random IV, and then its chunks under AES-CTR. It needs
// no tag, since each chunk is checked against a digest that leads back to the manifest.
const (
	encryptedMagic  = "TRP2"
	encryptedHeader = len(encryptedMagic) + aes.BlockSize
)

// newEncryptedPack returns the first bytes of such a pack, and what encrypts the rest.
func newEncryptedPack(key cipher.Block) (header []byte, stream cipher.Stream) {
	iv := make([]byte, aes.BlockSize)
	rand.Read(iv)
	return append([]byte(encryptedMagic), iv...), cipher.NewCTR(key, iv)
}

// decrypting is a Source that gives encrypted packs in the clear, with each chunk at its offset.
type decrypting struct {
	source Source
	key    func() (cipher.Block, error)
}

func (d decrypting) Get(ctx context.Context, digest string) ([]byte, error) {
	data, err := d.source.Get(ctx, digest)
	if err != nil || len(data) < encryptedHeader || !bytes.HasPrefix(data, []byte(encryptedMagic)) {
		return data, err
	}
	key, err := d.key()
	if err != nil {
		return nil, err
	}
	plain := make([]byte, len(data))
	cipher.NewCTR(key, data[len(encryptedMagic):encryptedHeader]).XORKeyStream(plain[encryptedHeader:], data[encryptedHeader:])
	return plain, nil
}

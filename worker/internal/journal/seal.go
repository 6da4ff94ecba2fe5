package journal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"sync"

	"google.golang.org/protobuf/proto"

	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	journalv1 "github.com/trestle-run/trestle/gen/trestle/journal/v1"
	runnerv1 "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// sealer encrypts responses, commands' output and seeds, which may hold credentials that no mask knows.
type sealer struct {
	key     func() ([]byte, error)
	secrets map[string]string
}

func newSealer(c Config) sealer { return sealer{key: sync.OnceValues(c.Key), secrets: c.Secrets} }

func (s sealer) expand(purpose string, size int) ([]byte, error) {
	key, err := s.key()
	if err != nil {
		return nil, err
	}
	return hkdf.Expand(sha256.New, key, purpose, size)
}

func (s sealer) derive(purpose string) (cipher.Block, error) {
	key, err := s.expand(purpose, 32)
	if err != nil {
		return nil, err
	}
	return aes.NewCipher(key)
}

// WorkspaceKey returns what seals the secrets in the workflow's saved files.
func (s sealer) WorkspaceKey() ([]byte, error) { return s.expand("workspace", 64) }

// CheckpointKey returns what encrypts the run's checkpoints. No entry's key is that word.
func (s sealer) CheckpointKey() (cipher.Block, error) { return s.derive("checkpoints") }

// cipherOf gives each entry a key of its own, so that no record opens as another entry's.
func (s sealer) cipherOf(entry string) (cipher.AEAD, error) {
	block, err := s.derive(entry)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// split returns what of a record may be stored in the clear, and the rest, which is nil for most.
func split(kind string, record *journalv1.Record) (open, private *journalv1.Record) {
	open, private = &journalv1.Record{Checkpoint: record.GetCheckpoint(), Sealed: true}, &journalv1.Record{Kind: record.GetKind()}
	switch end := record.GetEnd(); {
	case len(record.GetTape().GetSeed())+len(record.GetTape().GetEncrypted()) > 0:
		open.Kind = &journalv1.Record_Tape{Tape: new(hostv1.Tape)}
	case record.GetHead() != nil:
		open.Kind = &journalv1.Record_Head{Head: new(hostv1.Reply)}
	case isEffect(kind) && end.GetReply().GetKind() != nil:
		open.Kind = &journalv1.Record_End{End: &journalv1.End{Floor: end.GetFloor(), Outcome: end.GetOutcome()}}
		private.Kind = &journalv1.Record_End{End: &journalv1.End{Reply: end.GetReply()}}
	default:
		return record, nil
	}
	return open, private
}

func (j *Journal) seal(entry string, private *journalv1.Record) ([]byte, error) {
	aead, err := j.cipherOf(entry)
	if err != nil {
		return nil, err
	}
	plain, err := proto.Marshal(&journalv1.Sealed{Record: private})
	if err != nil {
		return nil, err
	}
	if len(j.secrets) > 0 {
		found := &journalv1.Sealed{Secrets: map[string]string{}}
		for _, name := range j.mask.Markers(j.mask.String(string(plain))) {
			found.Secrets[name] = j.secrets[name]
		}
		if plain, err = (proto.MarshalOptions{}).MarshalAppend(plain, found); err != nil {
			return nil, err
		}
	}
	return aead.Seal(nil, nil, plain, nil), nil
}

// unseal completes a record, unless its encrypted part is lost.
func (j *Journal) unseal(stored *runnerv1.JournalRecord, record *journalv1.Record) (lost bool, err error) {
	if len(stored.GetSealed()) == 0 {
		return true, nil
	}
	aead, err := j.cipherOf(stored.GetKey())
	if err != nil {
		return false, err
	}
	sealed := new(journalv1.Sealed)
	plain, wrongKey := aead.Open(nil, nil, stored.GetSealed(), nil)
	if lost = wrongKey != nil || proto.Unmarshal(plain, sealed) != nil; lost {
		return lost, nil
	}
	for name, value := range sealed.GetSecrets() {
		j.mask.Add(name, value)
	}
	proto.Merge(record, sealed.GetRecord())
	return false, nil
}

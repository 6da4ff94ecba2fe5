package main

import (
	"encoding/base64"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/redact"
)

const (
	logBytes   = 32 << 20
	writeBytes = 32 << 10 // as a command's pipe is read
)

type seeded struct{ *rand.Rand }

func (s seeded) text(alphabet string, n int) string {
	out := make([]byte, n)
	for i := range out {
		out[i] = alphabet[s.IntN(len(alphabet))]
	}
	return string(out)
}

const (
	hexDigits    = "0123456789abcdef"
	alphanumeric = hexDigits + "ghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
)

// secrets returns 100: keys, passwords, URLs, JSON documents and five private keys.
func (s seeded) secrets() (all []string) {
	for range 19 {
		all = append(all, "sk-"+s.text(alphanumeric, 40), s.text(hexDigits, 32), s.text(alphanumeric+`!"$&'/ `, 20),
			"postgres://app:"+s.text(alphanumeric, 16)+"@db.example.com/app", fmt.Sprintf(`{"user": "app", "token": %q}`, s.text(alphanumeric, 32)))
	}
	for range 5 {
		key := "-----BEGIN PRIVATE KEY-----\n"
		for range 26 {
			key += s.text(alphanumeric+"+/", 64) + "\n"
		}
		all = append(all, key+"-----END PRIVATE KEY-----\n")
	}
	return all
}

// log returns what servers, builds and tests print. One line in 1,000 holds a secret.
func (s seeded) log(secrets []string) string {
	words := strings.Fields("request user order cache server token worker database session upload payment retry config handler parser index")
	word := func() string { return words[s.IntN(len(words))] }
	var log strings.Builder
	for n := 0; log.Len() < logBytes; n++ {
		switch secret := secrets[s.IntN(len(secrets))]; {
		case n%2000 == 0:
			fmt.Fprintf(&log, "+ export KEY=%s\n", secret)
		case n%1000 == 0:
			fmt.Fprintf(&log, "> Authorization: Basic %s\n", base64.StdEncoding.EncodeToString([]byte("app:"+secret)))
		case n%100 == 1:
			fmt.Fprintf(&log, "Digest: sha256:%s\n", s.text(hexDigits, 64))
		case n%4 == 0:
			fmt.Fprintf(&log, "2025-03-14T09:%02d:%02d.%03dZ INFO [%s] the %s for %s %d took %d ms\n", s.IntN(60), s.IntN(60), s.IntN(1000), word(), word(), word(), s.IntN(1e6), s.IntN(900))
		case n%4 == 1:
			fmt.Fprintf(&log, `{"level":"debug","msg":"%s %s","trace":"%s","status":200}`+"\n", word(), word(), s.text(hexDigits, 32))
		case n%4 == 2:
			fmt.Fprintf(&log, "10.0.%d.%d - - \"GET /api/%s/%d?%s=1 HTTP/1.1\" 200 %d\n", s.IntN(256), s.IntN(256), word(), s.IntN(1e5), word(), s.IntN(1e5))
		default:
			fmt.Fprintf(&log, "    at %s (/workspace/src/%s/%s.ts:%d:%d)\n", word(), word(), word(), s.IntN(400), s.IntN(80))
		}
	}
	return log.String()[:logBytes]
}

// redaction times the worker's redactor, which needs no binary.
func redaction(*bench) error { return errors.Join(redactWith(100), redactWith(1000)) }

func redactWith(known int) error {
	random := seeded{rand.New(rand.NewPCG(1, 2))}
	var secrets []string
	for len(secrets) < known {
		secrets = append(secrets, random.secrets()...)
	}
	r, pairs, seen := redact.New(), []string(nil), map[string]bool{}
	for _, secret := range secrets {
		r.Add("KEY", secret)
		for _, form := range redact.Forms(secret) {
			if !seen[form] {
				pairs, seen[form] = append(pairs, form, "[redacted:KEY]"), true
			}
		}
	}
	replacer, log := strings.NewReplacer(pairs...), random.log(secrets)
	if ours, theirs := strings.Count(r.String(log), "[redacted:"), strings.Count(replacer.Replace(log), "[redacted:"); ours == 0 || ours > theirs || ours < theirs*9/10 {
		return errors.New("the redactor and the replacer do not find the same secrets")
	}
	streamed := func(text string) func() error {
		return func() error {
			stream := r.Stream()
			for i := 0; i < len(text); i += writeBytes {
				stream.Write(text[i : i+writeBytes])
			}
			stream.Flush()
			return nil
		}
	}
	replaced := func() error {
		replacer.Replace(log)
		return nil
	}
	took, err := medians(7, unprepared, streamed(log), replaced, streamed(log[:logBytes/8]))
	if err != nil {
		return err
	}
	measure{fmt.Sprintf("Redacting 32 MiB of logs, %s secrets", count(known)), took[0], "ms", "`strings.Replacer`", took[1]}.atMost(0.5)
	if known > 100 {
		return nil
	}
	measure{"The same", took[0], "ms", "4 MiB", took[2]}.atMost(10)
	// Each secret, cut just before it would match.
	var near strings.Builder
	for near.Len() < logBytes {
		secret := secrets[random.IntN(len(secrets))]
		near.WriteString(secret[:min(len(secret)-1, 60)])
	}
	took, err = medians(7, unprepared, streamed(near.String()[:logBytes]), streamed(near.String()[:logBytes/8]))
	if err != nil {
		return err
	}
	measure{"The worst case: 32 MiB of secrets' beginnings", took[0], "ms", "4 MiB", took[1]}.atMost(10)
	return nil
}

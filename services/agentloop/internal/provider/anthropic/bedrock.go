package anthropic

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/protocol/eventstream"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/openai/openai-go/v3/packages/ssestream"

	"github.com/trestle-run/trestle/services/agentloop/internal/provider"
)

// bedrock is Claude on Amazon Bedrock.
type bedrock struct {
	provider.Endpoint
	// credentials is nil if Key is a Bedrock API key.
	credentials func() (aws.CredentialsProvider, error)
}

// NewBedrock returns a Provider whose key is a Bedrock API key or
// "ID:SECRET[:TOKEN]". Only with Ambient does it look for credentials elsewhere.
func NewBedrock(e provider.Endpoint) provider.Provider {
	e.BaseURL = cmp.Or(strings.TrimRight(e.BaseURL, "/"), "https://bedrock-runtime."+e.Region+".amazonaws.com")
	b := &bedrock{Endpoint: e}
	if id, rest, pair := strings.Cut(e.Key, ":"); pair {
		secret, token, _ := strings.Cut(rest, ":")
		b.credentials = func() (aws.CredentialsProvider, error) {
			return credentials.NewStaticCredentialsProvider(id, secret, token), nil
		}
	} else if e.Ambient {
		b.credentials = sync.OnceValues(func() (aws.CredentialsProvider, error) {
			found, err := config.LoadDefaultConfig(context.Background(), config.WithRegion(e.Region))
			return found.Credentials, err
		})
	}
	return &Provider{post: b.post, version: "bedrock-2023-05-31"}
}

func (b *bedrock) post(ctx context.Context, model string, body []byte, beta string) (ssestream.Decoder, error) {
	if beta != "" {
		body = append(body[:len(body)-1], `,"anthropic_beta":["`+beta+`"]}`...)
	}
	// An ID has colons and an ARN slashes, all of which AWS escapes.
	escaped := strings.ReplaceAll(url.PathEscape(provider.Segment(model)), ":", "%3A")
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, b.BaseURL+"/model/"+escaped+"/invoke-with-response-stream", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if err := b.authorize(req, body); err != nil {
		return nil, &provider.Failure{Kind: "credentials", Message: "no AWS credentials: " + err.Error(), Status: http.StatusUnauthorized}
	}
	res, err := b.Client.Do(req) //nolint:bodyclose // frames closes it.
	if err != nil {
		// AWS quotes the request whose signature it refuses.
		if f, ok := errors.AsType[*provider.Failure](err); ok && req.Header.Get("X-Amz-Security-Token") != "" {
			f.Message = strings.ReplaceAll(f.Message, req.Header.Get("X-Amz-Security-Token"), "[redacted:AWS_SESSION_TOKEN]")
		}
		return nil, err
	}
	return &frames{ReadCloser: res.Body, decoder: eventstream.NewDecoder()}, nil
}

func (b *bedrock) authorize(req *http.Request, body []byte) error {
	if b.credentials == nil {
		req.Header.Set("Authorization", "Bearer "+b.Key)
		return nil
	}
	source, err := b.credentials()
	if err != nil {
		return err
	}
	found, err := source.Retrieve(req.Context())
	if err != nil {
		return err
	}
	sum := sha256.Sum256(body)
	return v4.NewSigner().SignHTTP(req.Context(), found, req, hex.EncodeToString(sum[:]), "bedrock", b.Region, time.Now())
}

// exceptionStatus gives the status that an exception in a stream stands for. The others are outages.
var exceptionStatus = map[string]int{"validationexception": http.StatusBadRequest, "throttlingexception": http.StatusTooManyRequests}

// frames reads the Messages API's events out of an AWS event stream.
type frames struct {
	io.ReadCloser
	decoder *eventstream.Decoder
	event   ssestream.Event
	err     error
}

func (f *frames) Event() ssestream.Event { return f.event }

func (f *frames) Err() error { return f.err }

func (f *frames) Next() bool {
	frame, err := f.decoder.Decode(f.ReadCloser, nil)
	if err != nil {
		if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			f.err = err
		}
		return false
	}
	header := func(name string) string {
		if value := frame.Headers.Get(name); value != nil {
			return value.String()
		}
		return ""
	}
	var payload struct {
		Bytes   []byte
		Message string
	}
	err = json.Unmarshal(frame.Payload, &payload)
	if kind := cmp.Or(header(":exception-type"), header(":error-code")); kind != "" {
		err = provider.EventFailure(provider.Marshal(map[string]any{
			"type": kind, "code": exceptionStatus[strings.ToLower(kind)], "message": kind + ": " + cmp.Or(payload.Message, header(":error-message")),
		}))
	}
	f.event, f.err = ssestream.Event{Data: payload.Bytes}, err
	return err == nil
}

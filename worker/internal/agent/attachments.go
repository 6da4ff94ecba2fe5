package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"

	agentloopv1 "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	hostv1 "github.com/trestle-run/trestle/gen/trestle/host/v1"
	"github.com/trestle-run/trestle/internal/llm/media"
	"github.com/trestle-run/trestle/internal/platform/fault"
	"github.com/trestle-run/trestle/worker/internal/mediafit"
)

const (
	maxAttachedBytes = 20 << 20
	maxAttachedURL   = 8 << 10
)

// attach turns attachments into blocks of the first message. A text document
// becomes prose, so that its secrets are masked like any others.
func attach(attachments []*hostv1.Attachment) (blocks []*agentloopv1.Block, err error) {
	size, maxSide := 0, mediafit.MaxLoneSide
	if len(attachments) > mediafit.ManyImages {
		maxSide = mediafit.MaxSide
	}
	for i, given := range attachments {
		mimeType, _, _ := strings.Cut(strings.ToLower(given.GetMimeType()), ";")
		mimeType = strings.Replace(strings.TrimSpace(mimeType), "image/jpg", "image/jpeg", 1)
		isText := strings.HasPrefix(mimeType, "text/") || mimeType == "application/json"
		if !isText && !media.Supported(mimeType) {
			return nil, fault.New(fault.Unsupported, "attachments[%d] has the type %q, which models cannot be shown", i, given.GetMimeType()).
				WithHint("attach PNG, JPEG, GIF, WebP, PDF, JSON or text, or put the file in the workspace")
		}
		block, err := attachOne(given, mimeType, isText)
		if err != nil {
			return nil, fault.New(fault.Validation, "attachments[%d] cannot be used: %v", i, err).
				WithHint(`give the file as data, such as fs.readFileSync(path, "base64")`)
		}
		if size += len(block.GetText()) + len(block.GetMedia().GetData()); size > maxAttachedBytes {
			return nil, fault.New(fault.LimitExceeded, "the attachments are over %d MiB in all", maxAttachedBytes>>20).WithHint("attach fewer or smaller files")
		}
		blocks = append(blocks, block)
		if file := block.GetMedia(); file != nil {
			note, err := mediafit.Shrink(context.Background(), file, maxSide) // It has a time limit of its own.
			if err != nil {
				return nil, fault.New(fault.Validation, "attachments[%d] cannot be shown: %v", i, err)
			}
			if note != "" {
				blocks = append(blocks, &agentloopv1.Block{Kind: &agentloopv1.Block_Text{Text: fmt.Sprintf("[Attachment %d] %s", i+1, note)}})
			}
		}
	}
	return blocks, nil
}

func attachOne(given *hostv1.Attachment, mimeType string, isText bool) (*agentloopv1.Block, error) {
	if u, err := url.Parse(given.GetUrl()); err == nil && u.Scheme == "https" && u.Host != "" {
		if isText || len(given.GetUrl()) > maxAttachedURL {
			return nil, errors.New("an https: url must be of an image or a PDF, and at most 8 KiB long")
		}
		return &agentloopv1.Block{Kind: &agentloopv1.Block_Media{Media: &agentloopv1.Media{MimeType: mimeType, Url: given.GetUrl(), Filename: given.GetFilename()}}}, nil
	}
	data, err := contentOf(given)
	switch file := media.Of(data, given.GetFilename()); {
	case err != nil:
		return nil, err
	case isText && (!utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0):
		return nil, errors.New("it is not UTF-8 text")
	case isText:
		text := fmt.Sprintf("<attachment name=%q>\n%s\n</attachment>", cmp.Or(given.GetFilename(), mimeType), bytes.TrimPrefix(data, []byte("\uFEFF")))
		return &agentloopv1.Block{Kind: &agentloopv1.Block_Text{Text: text}}, nil
	case file == nil:
		return nil, fmt.Errorf("its content is not %s", mimeType)
	default:
		return &agentloopv1.Block{Kind: &agentloopv1.Block_Media{Media: file}}, nil
	}
}

func contentOf(given *hostv1.Attachment) ([]byte, error) {
	encoded := given.GetData()
	if given.GetUrl() != "" {
		head, body, found := strings.Cut(given.GetUrl(), ",")
		if head = strings.ToLower(head); !found || !strings.HasPrefix(head, "data:") {
			return nil, errors.New("its url must be a data: or https: address")
		}
		body, err := url.PathUnescape(body)
		if err != nil || !strings.HasSuffix(head, ";base64") {
			return []byte(body), err
		}
		encoded = body
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=\r\n"))
	if err != nil {
		return nil, errors.New("its data is not base64")
	}
	return data, nil
}

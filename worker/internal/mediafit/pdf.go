package mediafit

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/pdfcpu/pdfcpu/pkg/pdfcpu"
	"github.com/pdfcpu/pdfcpu/pkg/pdfcpu/fault"
	"github.com/pdfcpu/pdfcpu/pkg/pdfcpu/model"

	"github.com/trestle-run/trestle/internal/llm/media"
)

// maxPagesBytes keeps the results that stay in a context well under the 32 MB of a request.
const maxPagesBytes = 4 << 20

func fitPDF(data []byte, pages Pages) (Fitted, error) {
	first := cmp.Or(pages.First, 1)
	for count := min(cmp.Or(pages.Count, MaxPages), MaxPages); ; count = (count + 1) / 2 {
		document, err := openPDF(data) // Taking pages out changes it.
		if err != nil {
			return Fitted{}, err
		}
		total := document.PageCount
		if first > total {
			return Fitted{}, fmt.Errorf("offset %d is past its last page, %d", first, total)
		}
		count = min(count, total-first+1)
		part := data
		if count < total {
			if part, err = extract(document, first, count); err != nil {
				return Fitted{}, fmt.Errorf("its pages cannot be taken apart; try a program such as pdftotext (%w)", err)
			}
		}
		switch {
		case len(part) > maxPagesBytes && count > 1:
			continue
		case len(part) > media.MaxResultBytes:
			return Fitted{}, fmt.Errorf("page %d of %d is over %d MiB by itself; make an image of it", first, total, media.MaxResultBytes>>20)
		}
		return Fitted{MimeType: media.PDF, Data: part, Note: pagesNote(first, first+count-1, total)}, nil
	}
}

func pagesNote(first, last, total int) string {
	switch {
	case first == 1 && last == total:
		return ""
	case last == total:
		return fmt.Sprintf("Pages %d-%d of %d shown.", first, last, total)
	}
	return fmt.Sprintf("Pages %d-%d of %d shown. Continue with offset %d.", first, last, total, last+1)
}

// openPDF does not validate, since many PDFs that every viewer opens break the standard.
func openPDF(data []byte) (*model.Context, error) {
	config := model.NewStatelessConfiguration() // The default one writes a directory of settings.
	config.ValidationMode, config.WriteObjectStream, config.WriteXRefStream = model.ValidationRelaxed, false, false
	document, err := readPDF(data, config)
	if err == nil {
		err = document.EnsurePageCount()
	}
	switch {
	case errors.Is(err, pdfcpu.ErrWrongPassword):
		return nil, errors.New("it needs a password")
	case err != nil:
		return nil, fmt.Errorf("it is damaged or incomplete (%w)", err)
	}
	return document, nil
}

// readPDF does without pdfcpu's package api, which would bring in its validator and its forms.
func readPDF(data []byte, config *model.Configuration) (_ *model.Context, err error) {
	defer fault.Catch(&err)
	return pdfcpu.Read(context.Background(), bytes.NewReader(data), config)
}

func extract(document *model.Context, first, count int) ([]byte, error) {
	numbers := make([]int, count)
	for i := range numbers {
		numbers[i] = first + i
	}
	part, err := pdfcpu.ExtractPages(context.Background(), document, numbers, false)
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	part.Write.Writer = bufio.NewWriter(&out)
	if err := pdfcpu.WriteContext(context.Background(), part); err != nil {
		return nil, err
	}
	err = part.Write.Flush()
	return out.Bytes(), err
}

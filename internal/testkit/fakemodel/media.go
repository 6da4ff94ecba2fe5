package fakemodel

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"strings"
)

// Media is an image or a PDF in a request: either its type and bytes, or a URL.
type Media struct{ Type, Data, URL string }

// String describes the file, as in "image/png 640x480" or "application/pdf 3p".
func (m Media) String() string {
	if m.URL != "" {
		return m.URL
	}
	if config, _, err := image.DecodeConfig(strings.NewReader(m.Data)); err == nil {
		return fmt.Sprintf("%s %dx%d", m.Type, config.Width, config.Height)
	}
	return fmt.Sprintf("%s %dp", m.Type, m.Pages())
}

// mediaFields are the ways in which the wires spell a file.
type mediaFields struct {
	Source struct {
		Type string `json:"media_type"`
		Data []byte
		URL  string
	}
	ImageURL json.RawMessage `json:"image_url"`
	FileURL  string          `json:"file_url"`
	FileData string          `json:"file_data"`
	File     struct {
		Data string `json:"file_data"`
	}
}

func (b blocks) media() (files []Media) {
	for _, block := range b {
		var image struct{ URL string }
		if json.Unmarshal(block.ImageURL, &image) != nil {
			_ = json.Unmarshal(block.ImageURL, &image.URL) // a string, or absent
		}
		file := Media{block.Source.Type, string(block.Source.Data), cmp.Or(block.Source.URL, image.URL, block.FileURL, block.FileData, block.File.Data)}
		if head, encoded, ok := strings.Cut(file.URL, ";base64,"); ok {
			data, _ := base64.StdEncoding.DecodeString(encoded) // a test compares it
			file = Media{Type: strings.TrimPrefix(head, "data:"), Data: string(data)}
		}
		if file != (Media{}) {
			files = append(files, file)
		}
		files = append(files, block.Content.media()...)
	}
	return files
}

// Media returns the files of all messages, oldest first.
func (r Request) Media() (files []Media) {
	for _, m := range r.Messages {
		files = append(files, m.Media...)
	}
	return files
}

package jobs

import (
	"strings"

	"github.com/trestle-run/trestle/internal/platform/chore"
	"github.com/trestle-run/trestle/internal/platform/redact"
)

const (
	spaces = " \t\r\n"
	// maxWord is the longest word that waits for its end.
	maxWord = 4 << 10

	heldBack   = "[The end of its output is held back, as it may be the beginning of a secret.]"
	unfinished = "[The job has not finished this line.]"
)

// pipe masks one stream by itself, so that the other cannot come between the halves of a secret.
// It passes on whole words, as a part of one may read as another value. Its job's lock guards it.
type pipe struct {
	job    *Job
	masker *redact.Stream
	// word is the masked text since the last space, and shown says that a read has had it as it is.
	word  string
	shown bool
	// written says that something has come since the last read.
	written bool
}

func (p *pipe) Write(data []byte) (int, error) {
	p.job.mu.Lock()
	defer p.job.mu.Unlock()
	p.written = true
	p.take(p.masker.Write(string(data)))
	chore.Wake(p.job.news)
	return len(data), nil
}

// take passes on the words that masked completes. A word that was shown comes again if it has grown.
func (p *pipe) take(masked string) {
	if masked == "" {
		return
	}
	if p.shown && strings.IndexAny(masked, spaces) == 0 {
		p.word = ""
	}
	text := p.word + masked
	end := strings.LastIndexAny(text, spaces) + 1
	if len(text)-end > maxWord {
		end = len(text)
	}
	p.pass(text[:end])
	p.word, p.shown = strings.Clone(text[end:]), false
}

// pass adds to what is unread. It never continues a line of the other stream's.
func (p *pipe) pass(text string) {
	if text == "" {
		return
	}
	j := p.job
	if j.midLine != nil && j.midLine != p {
		j.unread.Add("\n", maxUnread)
	}
	j.unread.Add(text, maxUnread)
	if j.midLine = p; strings.HasSuffix(text, "\n") {
		j.midLine = nil
	}
}

func (p *pipe) note(line string) {
	if p.job.midLine == p {
		p.pass("\n")
	}
	p.pass(line + "\n")
}

// settle readies the last line for a read. whole says that the job has ended by itself.
func (p *pipe) settle(running, whole bool) {
	if running && !p.written {
		return
	}
	p.written = false
	if whole {
		p.take(p.masker.Flush())
	}
	if p.masker.Holds() {
		p.note(heldBack)
		return
	}
	if !p.shown {
		p.pass(p.word)
		p.shown = true
	}
	if !whole && p.job.midLine == p {
		p.note(unfinished)
	}
}

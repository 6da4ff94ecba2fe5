package live

import "strings"

// Tail keeps the newest part of a text. Its zero value is empty. It serves one goroutine at a time.
type Tail struct {
	kept []byte
	lost int
}

// Add appends text. The Tail then holds at least the last limit bytes, and at most twice as many.
func (t *Tail) Add(text string, limit int) {
	if len(text) >= limit {
		t.lost += len(t.kept) + len(text) - limit
		t.kept, text = t.kept[:0], text[len(text)-limit:]
	} else if len(t.kept)+len(text) > 2*limit {
		t.keep(limit)
	}
	t.kept = append(t.kept, text...)
}

func (t *Tail) keep(limit int) {
	if extra := len(t.kept) - limit; extra > 0 {
		t.lost += extra
		t.kept = append(t.kept[:0], t.kept[extra:]...)
	}
}

// Take empties the Tail. It returns its last limit bytes as valid text, and how many came before them.
// After a loss the text begins with a whole line, or failing that a whole word.
func (t *Tail) Take(limit int) (text string, lost int) {
	t.keep(limit)
	all, lost := string(t.kept), t.lost
	t.kept, t.lost = t.kept[:0], 0
	text = all
	if _, lines, _ := strings.Cut(all, "\n"); lost > 0 && lines != "" {
		text = lines
	} else if lost > 0 {
		text = strings.TrimLeftFunc(all, inToken)
	}
	lost += len(all) - len(text)
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD"), lost
}

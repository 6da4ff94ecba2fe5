package screen

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	computerv1 "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	"github.com/trestle-run/trestle/worker/internal/screens"
	"github.com/trestle-run/trestle/worker/internal/tools"
)

const (
	// pageBytes is about how much of an outline one result shows.
	pageBytes = 20_000
	// A longer text goes on in another line, and a longer address is cut.
	maxTextChars    = 2000
	maxAddressChars = 300
	maxIndent       = 20
)

func (b *browser) mask(text string) string {
	return tools.Clean(b.env.Redactor.String(b.session.Shown(text)))
}

// quote masks before it cuts or escapes. A page's text can thus forge no line, and hide no secret.
func (b *browser) quote(text string, limit int) string {
	return strconv.Quote(tools.Shorten(b.mask(text), limit))
}

// show carries out a command and describes the browser after it. Page 0 is the one that was last shown.
func (b *browser) show(ctx context.Context, req *request, page int, find string) (tools.Result, error) {
	resp, err := b.do(ctx, req)
	if err != nil {
		return tools.Result{}, err
	}
	view, current := resp.GetView(), new(computerv1.Tab)
	var out strings.Builder
	for _, note := range view.GetNotes() {
		fmt.Fprintf(&out, "Note: %s\n", tools.OneRow(tools.Shorten(b.mask(note), maxTextChars)))
	}
	for _, tab := range view.GetTabs() {
		label := fmt.Sprint("Tab ", tab.GetNumber())
		if tab.GetCurrent() {
			current, label = tab, label+" (current)"
		}
		fmt.Fprintf(&out, "%s: %s at %s\n", label, b.quote(tab.GetTitle(), maxAddressChars), b.quote(tab.GetUrl(), maxAddressChars))
	}
	screens.FindSecrets(b.env.Redactor, view).Mask(view.GetNodes())
	pages := paginate(b.lines(view.GetNodes(), current.GetUrl(), find))
	if page > len(pages) {
		out.WriteString("\n[The outline has only " + tools.Count(len(pages), "page", "pages") + ".]")
	}
	page = b.turn(current.GetUrl(), page, len(pages), find != "")
	switch dialog := view.GetDialog(); {
	case dialog != nil:
		fmt.Fprintf(&out, "\nA dialog is open (%s): %s", dialog.GetType(), b.quote(dialog.GetMessage(), maxTextChars))
		if dialog.GetDefaultText() != "" {
			fmt.Fprintf(&out, " [default=%s]", b.quote(dialog.GetDefaultText(), maxTextChars))
		}
		out.WriteString("\nAnswer it with browser_dialog.")
	case pages[0] == "" && find != "":
		out.WriteString("\n[No line has that text.]")
	case pages[0] == "":
		out.WriteString("\n[The page is empty.]")
	default:
		out.WriteString("\n" + pages[page-1])
	}
	if len(pages) > 1 {
		fmt.Fprintf(&out, "[Page %d of %d. browser_snapshot shows another page, or finds text in all of them.]", page, len(pages))
	}
	address, title := tools.Shorten(b.mask(current.GetUrl()), maxAddressChars), tools.Shorten(b.mask(current.GetTitle()), maxAddressChars)
	return tools.Result{
		Text: out.String(), Kind: KindPage, Summary: title,
		DataJSON: tools.ToJSON(tools.Data{"url": address, "title": title, "page": page, "pages": len(pages)}),
	}, nil
}

// turn returns the page to show, and remembers it unless it is one of a search.
func (b *browser) turn(address string, page, pages int, searching bool) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	if page == 0 && address == b.address {
		page = b.page
	}
	if page = max(1, min(page, pages)); !searching {
		b.address, b.page = address, page
	}
	return page
}

// lines gives one for each node, and more for a long text.
func (b *browser) lines(nodes []*computerv1.Node, address, find string) (lines []string) {
	origin := ""
	if u, err := url.Parse(address); err == nil {
		origin = u.Scheme + "://" + u.Host + "/"
	}
	for _, node := range nodes {
		indent := strings.Repeat("  ", min(int(node.GetDepth()), maxIndent))
		line, name := indent+node.GetRole(), b.mask(node.GetName())
		first := tools.FirstChars(name, maxTextChars)
		if first != "" {
			line += " " + strconv.Quote(first)
		}
		if node.GetValue() != "" {
			line += " [value=" + b.quote(node.GetValue(), maxTextChars) + "]"
		}
		if link := b.mask(node.GetUrl()); link != "" {
			if rest, local := strings.CutPrefix(link, origin); local && origin != "" {
				link = "/" + rest
			}
			line += " [url=" + strconv.Quote(tools.Shorten(link, maxAddressChars)) + "]"
		}
		for _, state := range node.GetStates() {
			line += " [" + state + "]"
		}
		if node.GetRef() != "" {
			line += " [ref=" + node.GetRef() + "]"
		}
		lines = append(lines, line)
		for rest := name[len(first):]; rest != ""; rest = rest[len(first):] {
			first = tools.FirstChars(rest, maxTextChars)
			lines = append(lines, indent+"  continued "+strconv.Quote(first))
		}
	}
	find = strings.ToLower(find)
	return slices.DeleteFunc(lines, func(line string) bool { return find != "" && !strings.Contains(strings.ToLower(line), find) })
}

// paginate returns at least one page.
func paginate(lines []string) (pages []string) {
	var page strings.Builder
	for _, line := range lines {
		if page.Len() > 0 && page.Len()+len(line) > pageBytes {
			pages = append(pages, page.String())
			page.Reset()
		}
		page.WriteString(line + "\n")
	}
	return append(pages, page.String())
}

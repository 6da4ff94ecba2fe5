package e2e

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

func TestAFilePageGetsOnlyWhatIsBesideIt(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		c.play(t, job{body: importComputer + `
			const { deepEqual: same, match } = (await import("node:assert/strict")).default;
			fs.mkdirSync("site/img", { recursive: true });
			for (const [name, text] of Object.entries({
				"site/index.html": '<link rel=stylesheet href=a.css><script src=a.js></script><img src=img/a.svg><a href=notes.txt>Notes</a><a href=./>Folder</a>',
				"site/a.css": "img { order: 7 }", "site/a.js": "var ran = true", "site/img/a.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>',
				"site/notes.txt": "unnamed", "site/.hidden.js": "", "above.js": "",
			})) fs.writeFileSync(name, text);
			const b = await computer.openBrowser({ startUrl: "file://" + process.cwd() + "/site/img" });
			match(await b.eval("document.body.innerText"), /folders are not listed/);
			await b.navigate("file://" + process.cwd() + "/site/index.html");
			same(await b.eval("[ran, document.images[0].naturalWidth, getComputedStyle(document.images[0]).order]"), [true, 9, "7"]);
			same(await b.eval('Promise.all(["notes.txt", "a.js", "./"].map(async (name) => (await fetch(name, { cache: "force-cache" })).status))'), [403, 403, 403]);
			same(await b.eval('Promise.all(["a.js", "../above.js", ".hidden.js", "notes.txt"].map((src) => new Promise((r) => ' +
				'document.head.append(Object.assign(document.createElement("script"), { src, onload: () => r(true), onerror: () => r(false) })))))'), [true, false, false, false]);
			match(await b.eval('new Promise((r) => document.body.append(Object.assign(document.createElement("iframe"), ' +
				'{ src: "notes.txt", onload() { r(this.contentDocument.body.innerText); this.remove() } })))'), /not open to the browser/);
			same(await b.eval('(await fetch("a.js")).headers.get("Referrer-Policy")'), "no-referrer");
			return agent(await b.eval("location.host"), { session: b });`,
			model: func(r fakemodel.Request) fakemodel.Reply {
				host := r.Prompt()
				return moves(t,
					do("browser_snapshot", `{}`, `"/.*/site/index.html" at "file:///`, `!\.localhost`),
					do("browser_navigate", `{"url": "http://`+host+`/site/index.html"}`, `^error .*does not go to`),
					do("browser_navigate", fmt.Sprintf(`{"url": "http://%%%x%s.:80/"}`, host[0], strings.ToUpper(host[1:])), `^error .*does not go to`),
					do("browser_click", `{"ref": <<link "Notes">>}`, "not open to the browser", "!unnamed", `!\.localhost`),
				)(r)
			}}).returned(`"done"`)
	})
}

func TestMarkupHidesNoSecret(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		const head, tail = "Zq7xKv", "Wm4pRt"
		const leak, refused = `!(?i)Zq7|xKv|Wm4|pRt`, `^error the page shows the secret KEY`
		outlined := []string{
			`<p>Key: <span id="a">` + head + `</span><span id="b">` + tail + `</span> ends</p>`,
			`<a href="/">` + head + `<wbr>` + tail + `</a>`,
			`<a href="/">Key <span id="a">Zq7</span>xKv</a>` + tail,
			`<button style="text-transform:uppercase">` + head + tail + `</button>`,
			`<input aria-label="One" value="` + head + `"><input aria-label="Two" value="` + tail + `">`,
		}
		drawn := []string{
			`<p inert>` + head + tail + `</p>`,
			`<p aria-hidden="true"><b>` + head + `</b> <b>` + tail + `</b></p>`,
			`<textarea inert>` + head + tail + `</textarea>`,
			`<div aria-hidden="true"><iframe src="OTHER/0"></iframe></div>`,
		}
		pages := []string{"/{$}", `<input type="password" value="` + head + tail + `"><p hidden>` + head + tail + `</p>`}
		for i, page := range append(outlined, drawn...) {
			pages = append(pages, fmt.Sprint("/", i), page)
		}
		url, _ := servePages(t, pages...)
		all := []move{do("browser_screenshot", `{}`, "screenshot-1.png")}
		for i := range len(outlined) + len(drawn) {
			want := []string{leak}
			if i < len(outlined) {
				want = append(want, `\[redacted:KEY\]`)
			}
			if i == 0 {
				want = append(want, `"Key:`, `ends"`)
			}
			all = append(all, do("browser_navigate", fmt.Sprintf(`{"url": "%s/%d"}`, url, i), want...), do("browser_screenshot", `{}`, refused))
		}
		j := browse(t, url, "", all...)
		j.descriptor, j.secrets = j.descriptor+`"permissions": {"secrets": [{"name": "KEY"}]},`, map[string]string{"KEY": head + tail}
		c.play(t, j).returned(`"done"`)
	})
}

func TestAnAgentCopesWithAwkwardPages(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		const digit = `<input maxlength="1" onkeyup="this.nextElementSibling?.focus()" aria-label=`
		url, mux := servePages(t, "/{$}", `<script>const say = (text) => document.querySelector("h1").textContent = text</script><h1>Start</h1>
			<div id="free"><b>Slotted</b></div><div id="bare">Bare text</div>
			<div id="veiled" style="position:relative">Veiled<aside slot="over" style="position:absolute;inset:0"></aside></div>
			<script>for (const host of [free, bare, veiled]) host.attachShadow({ mode: "closed" }).innerHTML =
				'<button onclick="say(\'Hit ' + host.id + '\')"><slot></slot></button><slot name="over"></slot>'</script>
			<input aria-label="Search" onkeyup="say('Keyed ' + this.value)"><input type="number" aria-label="Amount"><textarea aria-label="Letter"></textarea>
			<div>`+digit+`"First">`+digit+`"Second">`+digit+`"Third"></div>
			<style>.tag, .icon { cursor: pointer } .icon { display: inline-block; width: 16px; height: 16px }</style>
			<p onclick="say('Chose ' + event.target.className + event.target.textContent)"><span class="tag">Red</span><span class="tag">Blue</span><span class="icon trash"></span></p>
			<p><span style="position:relative"><input type="checkbox" aria-label="Agree"><span style="position:absolute;inset:0"></span></span></p>
			<div style="position:relative"><input type="checkbox" aria-label="Blocked"><aside style="position:absolute;inset:0"></aside></div>
			<a href="/a.pdf" download onclick="say('Cancelled'); return false">Save</a><a href="OTHER/lazy" download>Elsewhere</a>
			<a href="/a.pdf">Manual</a><a href="/private">Private</a><input type="file" aria-label="Photo">
			<div style="height:9000px"></div><section style="content-visibility:auto"><button onclick="say('Hit far')">Deferred</button></section>
			<iframe loading="lazy" src="/lazy"></iframe>`,
			"/lazy", `<p>Lazy frame</p>`)
		mux.HandleFunc("/a.pdf", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "%PDF-1.4\n") })
		mux.HandleFunc("/private", func(w http.ResponseWriter, r *http.Request) {
			if _, password, _ := r.BasicAuth(); password != "right" {
				w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
				w.WriteHeader(http.StatusUnauthorized)
			}
			_, _ = io.WriteString(w, "Members")
		})
		c.play(t, browse(t, url, "",
			do("browser_snapshot", `{}`, `button "Deferred"`, "Lazy frame", `(?m)^text "Red" .*\ntext "Blue" .*\nclickable "icon trash"`),
			do("browser_click", `{"ref": <<button "Slotted">>}`, "Hit free"),
			do("browser_click", `{"ref": <<button "Bare text">>}`, "Hit bare"),
			do("browser_click", `{"ref": <<button "Veiled">>}`, `^error .*covered by .*<aside>`),
			do("browser_type", `{"ref": <<textbox "Search">>, "text": "Zoë & 😀."}`, `"Keyed Zoë & 😀\."`),
			do("browser_type", `{"ref": <<"Amount">>, "text": "-12.5"}`, `"Amount" \[value="-12.5"\]`),
			do("browser_type", `{"ref": <<"Letter">>, "text": "a\tb\nc"}`, `value="a\\tb\\nc"`),
			do("browser_type", `{"ref": <<"First">>, "text": "482"}`, `"First" \[value="4"\].*\n.*"Second" \[value="8"\].*\n.*"Third" \[value="2"\]`),
			do("browser_click", `{"ref": <<text "Blue">>}`, "Chose tagBlue"),
			do("browser_click", `{"ref": <<clickable "icon trash">>}`, "Chose icon trash"),
			do("browser_click", `{"ref": <<checkbox "Agree">>}`, `"Agree" \[checked\]`),
			do("browser_click", `{"ref": <<checkbox "Blocked">>}`, `^error .*covered by .*<aside>`),
			do("browser_click", `{"ref": <<button "Deferred">>}`, "Hit far"),
			do("browser_click", `{"ref": <<link "Save">>}`, `"Cancelled"`, "!Download", "!No download"),
			do("browser_click", `{"ref": <<link "Manual">>}`, `Downloaded downloads/a.pdf`),
			do("browser_upload", `{"ref": <<"Photo">>, "paths": ["downloads/a.pdf", "downloads/a.pdf"]}`, `^error .*takes one file, and was given 2`),
			do("browser_click", `{"ref": <<link "Elsewhere">>}`, `at "http://localhost:\d+/lazy"`, "!No download"),
			do("browser_navigate", `{"url": "`+url+`"}`),
			do("browser_click", `{"ref": <<link "Private">>}`, `did not load: the site asks for a user name`),
			do("browser_navigate", `{"url": "`+url+`/private"}`, `^error .*asks for a user name and a password`),
			do("browser_navigate", `{"url": "`+strings.Replace(url, "//", "//ann:right@", 1)+`/private"}`, "Members"),
		)).returned(`"done"`)
	})
}

func TestAPageBehindAPasswordCanFetch(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		other := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			equal(t, "what another origin was sent", r.Header.Get("Authorization"), "")
			w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
			w.WriteHeader(http.StatusUnauthorized)
		}))
		site := func() string {
			return serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				switch user, password, _ := r.BasicAuth(); {
				case r.URL.Path == "/public":
					_, _ = io.WriteString(w, "Welcome")
				case password != "p@ss:é":
					w.Header().Set("WWW-Authenticate", `Basic realm="private"`)
					w.WriteHeader(http.StatusUnauthorized)
				case r.URL.Path == "/moved":
					http.Redirect(w, r, "/app", http.StatusFound)
				case r.URL.Path == "/away":
					http.Redirect(w, r, other, http.StatusFound)
				default:
					_, _ = io.WriteString(w, user)
				}
			}))
		}
		c.play(t, job{descriptor: fmt.Sprintf(`"egress": {"level": "full", "allow": [%q]},`, strings.TrimPrefix(other, "http://")),
			body: importComputer + fmt.Sprintf(`const browser = await computer.openBrowser(), [one, two] = [%q, %q], seen = [];
			for (const [site, login, path] of [[one, "ann:wrong", "/"], [one, "ann:p%%40ss:é", "/"], [one, "bob:p@ss:é", "/moved#top"], [two, "cy:p@ss:é", "/public"], [two, "cy:p@ss:é", "/away"]]) {
				seen.push(await browser.navigate(site.replace("//", "//" + login + "@") + path).then(
					() => browser.eval('fetch("/api").then(async (r) => location.pathname + location.hash + " " + await r.text())'), (e) => /asks for a user name/.test(e.message) || e.message));
			}
			return seen`, site(), site())}).returned(`[true,"/ ann","/app#top bob","/public cy",true]`)
	})
}

func TestAProgramSharesABrowserWithItsAgent(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		url, mux := servePages(t, "/{$}", `<button onclick="confirm('Sure?')">Ask</button>`)
		// /hold is answered once /release has been asked for, and /held says that it is waiting.
		held, released := make(chan struct{}), make(chan struct{})
		mux.HandleFunc("/hold", func(_ http.ResponseWriter, r *http.Request) {
			close(held)
			select {
			case <-released:
			case <-r.Context().Done():
			}
		})
		mux.HandleFunc("/held", func(_ http.ResponseWriter, r *http.Request) {
			select {
			case <-held:
			case <-r.Context().Done():
			}
		})
		mux.HandleFunc("/release", func(http.ResponseWriter, *http.Request) { close(released) })
		models := map[string]fakemodel.Handler{
			"ask":        moves(t, do("browser_snapshot", `{}`), do("browser_click", `{"ref": <<button "Ask">>}`, "A dialog is open")),
			"after url":  moves(t, do("browser_snapshot", `{}`, "A dialog is open", "!was closed")),
			"after eval": moves(t, do("browser_snapshot", `{}`, "!A dialog is open", `Note: A dialog \(confirm\) was closed.*Sure\?`)),
		}
		j := browse(t, url, "")
		j.input, j.model = fmt.Sprintf("%q", url), func(r fakemodel.Request) fakemodel.Reply { return models[r.Prompt()](r) }
		j.body = importComputer + `
			const { deepEqual: same, match } = (await import("node:assert/strict")).default;
			const b = await computer.openBrowser({ startUrl: input });
			await agent("ask", { session: b });
			same(await b.url(), input + "/");
			await agent("after url", { session: b });
			same(await b.eval("{a: 1}"), { a: 1 });
			await agent("after eval", { session: b });

			const busy = b.eval('(await fetch("/hold")).status');
			await fetch(input + "/held");
			same(await b.url(), input + "/");
			await fetch(input + "/release");
			same(await busy, 200);

			for (const [expression, value] of [["{a: await 1, b: 2};", { a: 1, b: 2 }], ["{}", {}], ["{ const a = 3; a }", 3],
				["2n ** 64n", "18446744073709551616"], ["[1n]", ["1"]], ["-0", 0]]) same(await b.eval(expression), value);
			match(await problem(b.eval("location.reload(); await new Promise(() => {})")), /^BROWSER_ERROR the page navigated or closed before/);
			return "ok";`
		c.play(t, j).returned(`"ok"`)
	})
}

func TestABrowserChecksASitesCertificate(t *testing.T) {
	onDev(t, func(t *testing.T, c *client) {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the untrusted site got a request") }))
		server.Config.ErrorLog = log.New(io.Discard, "", 0)
		server.StartTLS()
		defer server.Close()
		c.play(t, browse(t, server.URL, "")).failed("BROWSER_ERROR", "ERR_CERT_AUTHORITY_INVALID")
	})
}

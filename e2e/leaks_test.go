package e2e

import (
	"database/sql"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	_ "modernc.org/sqlite"

	"github.com/trestle-run/trestle/internal/testkit/fakemodel"
)

// rows is every value in the site's databases.
func (s *site) rows(t *testing.T) string {
	driver, sources, tables := "pgx", []string(nil),
		`SELECT format('%I.%I', schemaname, tablename) FROM pg_tables WHERE schemaname NOT IN ('pg_catalog', 'information_schema')`
	if s.Mesh != nil {
		sources = []string{s.Mesh.DatabaseURL}
	} else {
		driver, tables = "sqlite", `SELECT name FROM sqlite_schema WHERE type = 'table'`
		sources, _ = filepath.Glob(filepath.Join(s.Dev.DataDir, "*.db"))
	}
	var all strings.Builder
	for _, source := range sources {
		db, err := sql.Open(driver, source)
		must(t, err)
		for _, table := range query(t, db, tables) {
			all.WriteString(strings.Join(query(t, db, "SELECT * FROM "+table), "\n"))
		}
		must(t, db.Close())
	}
	return all.String()
}

// rewrite changes a service's rows into those that only an earlier release would write.
func (s *site) rewrite(t *testing.T, service, statement string) {
	var db *sql.DB
	var err error
	if s.Mesh != nil {
		db, err = sql.Open("pgx", s.Mesh.DatabaseURL)
	} else {
		db, err = sql.Open("sqlite", filepath.Join(s.Dev.DataDir, service+".db")+"?_pragma=busy_timeout(10000)")
	}
	must(t, err)
	defer db.Close()
	_, err = db.ExecContext(t.Context(), statement)
	must(t, err)
}

func query(t *testing.T, db *sql.DB, text string) (values []string) {
	rows, err := db.QueryContext(t.Context(), text)
	must(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	must(t, err)
	row := make([]any, len(columns))
	for i := range row {
		row[i] = new(sql.NullString)
	}
	for rows.Next() {
		must(t, rows.Scan(row...))
		for _, value := range row {
			values = append(values, value.(*sql.NullString).String)
		}
	}
	must(t, rows.Err())
	return values
}

func TestNoFormOfASecretReachesAModelOrARow(t *testing.T) {
	// Each form of each secret holds one of the traces.
	const word, line = "Wq8zXk41PzLm", "Hj3vNc90RtYbGd56KsAe"
	secret, multiLine := word+`'s "a/b" &\ `+word, "first-"+line+"\nsecond-"+line+"\n"
	traces := []string{word, line, hex.EncodeToString([]byte(word)), url.QueryEscape(secret)}
	for _, text := range []string{word, line} {
		for skip := range 3 {
			traces = append(traces, base64.StdEncoding.EncodeToString([]byte(text[skip:skip+9])))
		}
	}
	const spell = `k=$(cat key); echo "$k"; for p in "" a ab; do printf %s "$p$k" | base64; done; printf %s "$k" | od -An -tx1 | tr -d ' \n'; echo
		node -p 'const k = fs.readFileSync("key", "utf8"); encodeURIComponent(k) + " " + JSON.stringify({ k })'
		printf '%q\n' "$k"; (set -x; : "$k") 2>&1; tail -1 pem; echo $(cat pem); base64 pem; head -c 7 key; sleep 0.05; tail -c +8 key`

	bothModes(t, func(t *testing.T, c *client) {
		server := serveHTTP(t, mcp.NewStreamableHTTPHandler(toolServer(secret, &mcp.Tool{Name: "tell", Description: secret}), nil))
		p := c.play(t, job{secrets: map[string]string{"KEY": secret, "PEM": multiLine},
			descriptor: `"permissions": {"secrets": [{"name": "KEY"}, {"name": "PEM"}]},`,
			files:      map[string]string{"skills/notes/SKILL.md": "Use " + base64.StdEncoding.EncodeToString([]byte(secret))},
			model: cast{"use": {
				callAll("bash", `{"command":"bash spell.sh"}`, "tell", "{}", "s__tell", "{}", "skill", `{"name":"notes"}`, "memory_read", `{"path":"index.md"}`),
				fakemodel.Text("done"),
			}}.answer,
			body: resumable(fmt.Sprintf(`
				fs.writeFileSync("key", await secrets.get("KEY")); fs.writeFileSync("pem", await secrets.get("PEM"));
				fs.writeFileSync("spell.sh", Buffer.from(%q, "hex"));
				const forms = (await shell("bash spell.sh")).stdout;
				if (forms.split("\n").length < 12) throw new Error("the script failed");
				fs.mkdirSync("memory"); fs.writeFileSync("memory/index.md", forms); fs.writeFileSync("AGENTS.md", forms);
				console.log(forms); phase(forms);
				await step("throws", () => { throw new Error(forms); }).catch(() => {});
				await agent("use " + forms, { skills: ["notes"], memory: "memory", tools: [tool("tell", () => forms)], mcp: [{ name: "s", transport: "http", url: %q }] });
				await step("last", () => "kept-in-the-" + "journal");
				throw new Error("failing keeps the journal " + forms);`, hex.EncodeToString([]byte(spell)), server)),
		}).failed("PROGRAM_ERROR", "failing keeps the journal [redacted:KEY]")

		results := resultsOf(p.requests[1])
		equal(t, "tool results", len(results), 5)
		for _, result := range results {
			matches(t, result, `(?s)^false .*\[redacted:KEY\]`)
		}
		rows := c.rows(t)
		equal(t, "the journal was read", strings.Contains(rows, "kept-in-the-journal"), true)
		for where, text := range map[string]string{"a row": rows, "an event": p.shown(), "a request": string(p.requests[0].Body) + string(p.requests[1].Body), "a log": c.logs()} {
			for _, trace := range traces {
				if i := strings.Index(text, trace); i >= 0 {
					t.Errorf("%s holds a secret: %q", where, text[max(0, i-80):i+len(trace)])
				}
			}
		}
	})
}

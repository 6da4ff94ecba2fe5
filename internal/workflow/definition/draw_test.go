package definition_test

import "testing"

func TestDrawings(t *testing.T) {
	d := parse(t, ship)
	odd := parse(t, `{"agent":`+change(t, judge, `"judge"`, `"é\"]<b>#;\n\u001b"`)+`}`)
	for _, c := range [][2]string{
		{odd.Tree(), "é\"]<b>#;   (agent)\n"},
		{odd.Mermaid(), "flowchart TD\n  n1[\"é#34;#93;#60;b#62;#35;#59;#10;#27; (agent)\"]\n"},
		{d.Tree(), `ship (chain)
├─ items (map)
│  └─ fix (loop)
│     ├─ coder (agent)
│     │  ├─ patch (tool)
│     │  └─ helper (agent)
│     └─ judge (agent)
├─ checks (parallel)
│  ├─ z (tool t)
│  └─ named (tool t)
└─ route (switch)
   ├─ yes (tool t)
   └─ default (loop retry)
      ├─ t (tool)
      └─ verify (fn)
`},
		{parse(t, flowOf(`{"chain":{"id":"w","steps":[`+leaf+`,{"loop":{"id":"l","run":`+leaf+`,"verify":{"fn":true},"decide":{"fn":true}}}]}}`)).Mermaid(), `flowchart TD
  subgraph n1["w (chain)"]
    n2["t (tool)"]
    subgraph n3["l (loop)"]
      n4["t (tool)"]
      n5["verify (fn)"]
      n4 --> n5 -. again .-> n4
    end
    n2 --> n3
  end
`},
	} {
		if c[0] != c[1] {
			t.Errorf("got\n%s\nwant\n%s", c[0], c[1])
		}
	}
}

package definition

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// Flow is a workflow's manifest, of version 1.
type Flow struct {
	Kind    string   `json:"kind"`
	Version int      `json:"workflowSchemaVersion"`
	ID      string   `json:"id"`
	Root    *Node    `json:"root"`
	Sandbox *Sandbox `json:"sandbox,omitempty"`
}

// Node has exactly one field set.
type Node struct {
	Agent string `json:"agent"`
	Tool  *Tool  `json:"tool"`
	Chain *struct {
		ID    string  `json:"id"`
		Steps []*Node `json:"steps"`
	} `json:"chain"`
	Switch *struct {
		ID      string   `json:"id"`
		On      Function `json:"on"`
		Cases   Named    `json:"cases"`
		Default *Node    `json:"default"`
	} `json:"switch"`
	Parallel *struct {
		ID       string `json:"id"`
		Branches Named  `json:"branches"`
	} `json:"parallel"`
	Map *struct {
		ID   string   `json:"id"`
		Over Function `json:"over"`
		Each *Node    `json:"each"`
	} `json:"map"`
	Loop *struct {
		ID  string `json:"id"`
		Run *Node  `json:"run"`
		// Verify is a function, or an agent or a slot of one.
		Verify *Node    `json:"verify"`
		Decide Function `json:"decide"`
	} `json:"loop"`
	Slot *struct {
		ID    string   `json:"id"`
		Input Function `json:"input"`
		Run   *Node    `json:"run"`
		Tries
		// Concurrency bounds the Map or the Parallel that it runs. 0 means that only the worker does.
		Concurrency int `json:"concurrency"`
	} `json:"slot"`
	Function
}

// Tries says how often a slot runs a child that fails, and how long each try may take.
type Tries struct {
	Retries int     `json:"retries"`
	Backoff Backoff `json:"backoff"`
	// TimeoutMs is 0 for none.
	TimeoutMs int64 `json:"timeoutMs"`
}

// Backoff is a wait that grows by a factor after each try.
type Backoff struct {
	InitialMs int64   `json:"initialMs"`
	Factor    float64 `json:"factor"`
	MaxMs     int64   `json:"maxMs"`
}

// Function stands for one of the program's.
type Function struct {
	Fn bool `json:"fn"`
}

// Child is a node within another.
type Child struct {
	*Node
	// Key is its name among cases or branches, and Part its part of a path.
	Key, Part string
	// At leads to it from its parent in the manifest, which is how the program finds its functions.
	At []any
}

// Named is an object of nodes, in its author's order.
type Named []Child

// UnmarshalJSON implements json.Unmarshaler.
func (n *Named) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if open, _ := decoder.Token(); open != json.Delim('{') {
		return errors.New("cases and branches must be objects")
	}
	for decoder.More() {
		key, _ := decoder.Token() // The text is valid JSON.
		child := Child{Key: fmt.Sprint(key)}
		if err := decoder.Decode(&child.Node); err != nil {
			return err
		}
		*n = append(*n, child)
	}
	return nil
}

// The kinds of node.
const (
	KindAgent    = "agent"
	KindTool     = "tool"
	KindChain    = "chain"
	KindSwitch   = "switch"
	KindParallel = "parallel"
	KindMap      = "map"
	KindLoop     = "loop"
	KindSlot     = "slot"
	KindFunction = "fn"
)

// Kind says which field is set. It is empty unless exactly one is.
func (n *Node) Kind() (kind string) {
	if n == nil {
		return ""
	}
	kinds := []string{KindAgent, KindTool, KindChain, KindSwitch, KindParallel, KindMap, KindLoop, KindSlot, KindFunction}
	for i, set := range []bool{n.Agent != "", n.Tool != nil, n.Chain != nil, n.Switch != nil, n.Parallel != nil, n.Map != nil, n.Loop != nil, n.Slot != nil, n.Fn} {
		if set && kind != "" {
			return ""
		} else if set {
			kind = kinds[i]
		}
	}
	return kind
}

// ID is the node's name.
func (n *Node) ID() string {
	switch n.Kind() {
	case KindAgent:
		return n.Agent
	case KindTool:
		return n.Tool.Name
	case KindChain:
		return n.Chain.ID
	case KindSwitch:
		return n.Switch.ID
	case KindParallel:
		return n.Parallel.ID
	case KindMap:
		return n.Map.ID
	case KindLoop:
		return n.Loop.ID
	case KindSlot:
		if n.Slot.ID != "" {
			return n.Slot.ID
		}
		return n.Slot.Run.ID()
	case KindFunction:
		return "verify"
	}
	return ""
}

// Inner is the node itself, or what its slots run.
func (n *Node) Inner() *Node {
	for n.Kind() == KindSlot {
		n = n.Slot.Run
	}
	return n
}

// Children lists the nodes in a builder or a slot. A Loop's are what it runs and what verifies that.
func (n *Node) Children() (children []Child) {
	kind := n.Kind()
	add := func(node *Node, key string, at ...any) {
		child := Child{node, key, key, append([]any{kind}, at...)}
		if key == "" || node.Kind() == KindSlot && node.Slot.ID != "" {
			child.Part = node.ID()
		}
		children = append(children, child)
	}
	switch kind {
	case KindChain:
		for i, step := range n.Chain.Steps {
			add(step, "", "steps", i)
		}
	case KindSwitch:
		for _, c := range n.Switch.Cases {
			add(c.Node, c.Key, "cases", c.Key)
		}
		if n.Switch.Default != nil {
			add(n.Switch.Default, "default", "default")
		}
	case KindParallel:
		for _, b := range n.Parallel.Branches {
			add(b.Node, b.Key, "branches", b.Key)
		}
	case KindMap:
		add(n.Map.Each, "", "each")
	case KindLoop:
		add(n.Loop.Run, "", "run")
		add(n.Loop.Verify, "", "verify")
	case KindSlot:
		add(n.Slot.Run, "", "run")
	}
	return children
}

package toolschema

import (
	"encoding/json"
	"net/url"
	"strings"

	"github.com/tailscale/hujson"
)

// embed puts a schema at a JSON Pointer in a frame, so that each $ref means what it did.
// Its definitions move to the frame's top, where alone some models' APIs look for them.
func embed(frameText string, root *hujson.Object, at string) json.RawMessage {
	for ref, target := range resolveRefs(root) {
		if !strings.HasPrefix(target, "/$defs/") && !strings.HasPrefix(target, "/definitions/") {
			target = at + target
		}
		ref.Value = hujson.String("#" + (&url.URL{Fragment: target}).EscapedFragment())
	}
	frame := parse(frameText)
	for _, keyword := range []string{"$schema", "$defs", "definitions"} {
		if value := member(root, keyword); value != nil {
			frame.Members = append(frame.Members, hujson.ObjectMember{Name: hujson.Value{Value: hujson.String(keyword)}, Value: *value})
			remove(root, keyword)
		}
	}
	(&hujson.Value{Value: frame}).Find(at).Value = root
	return pack(frame)
}

// resolveRefs returns the JSON Pointer that each $ref leads to. It removes the IDs and
// anchors, which a client that compiles all tools' schemas together would find twice.
func resolveRefs(root *hujson.Object) map[*hujson.Value]string {
	first := &url.URL{Scheme: "trestle", Path: "/schema"}
	named, refs := map[string]string{first.String(): ""}, map[*hujson.Value]*url.URL{}
	walk(root, place{base: first}, func(schema *hujson.Object, at place) place {
		if id := textOf(member(schema, "$id")); id != "" {
			if base, err := at.base.Parse(id); err == nil {
				at.base, named[base.String()] = base, at.pointer
			}
			remove(schema, "$id")
		}
		if anchor := textOf(member(schema, "$anchor")); anchor != "" {
			named[withFragment(at.base, anchor)] = at.pointer
			remove(schema, "$anchor")
		}
		if ref := member(schema, "$ref"); textOf(ref) != "" {
			if target, err := at.base.Parse(textOf(ref)); err == nil {
				_, target.Fragment, _ = strings.Cut(textOf(ref), "#") // Parse gives "#" the fragment of the base.
				target.Fragment, _ = url.PathUnescape(target.Fragment)
				refs[ref] = target
			}
		}
		return at
	})
	pointers := map[*hujson.Value]string{}
	for ref, target := range refs {
		if pointer, found := named[withFragment(target, target.Fragment)]; found {
			pointers[ref] = pointer
		} else if pointer, found := named[withFragment(target, "")]; found {
			pointers[ref] = pointer + target.Fragment
		}
	}
	return pointers
}

func withFragment(base *url.URL, fragment string) string {
	u := *base
	u.Fragment, u.RawFragment = fragment, ""
	return u.String()
}

package npm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"maps"
	"path"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// words is a list that may be written as its one item.
type words []string

func (w *words) UnmarshalJSON(text []byte) error {
	if bytes.HasPrefix(text, []byte(`"`)) {
		text = []byte("[" + string(text) + "]")
	}
	return json.Unmarshal(text, (*[]string)(w))
}

func (w *words) UnmarshalYAML(value *yaml.Node) error {
	if value.Kind == yaml.ScalarNode {
		*w = words{value.Value}
		return nil
	}
	return value.Decode((*[]string)(w))
}

// parseNPM reads package-lock.json, in versions 2 and 3.
func parseNPM(text []byte) ([]*locked, error) {
	var file struct {
		Packages map[string]struct {
			Name, Version, Resolved, Integrity string
			OS, CPU, Libc                      words
			InBundle                           bool
			Dependencies, OptionalDependencies map[string]string
		}
	}
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	if file.Packages == nil {
		return nil, errors.New("it is from npm 6 or older, which did not note the platform of a package")
	}
	var entries []*locked
	byPath := map[string]*locked{}
	for _, at := range keys(file.Packages) {
		p := file.Packages[at]
		_, folder, inModules := strings.Cut(at[max(0, strings.LastIndex(at, "node_modules/")):], "node_modules/")
		l := &locked{name: cmp.Or(p.Name, folder, path.Base(at)), version: p.Version, integrity: p.Integrity, platform: platform{p.OS, p.CPU, p.Libc}}
		l.setSource(p.Resolved)
		l.elsewhere = l.elsewhere || !inModules || p.InBundle
		entries, byPath[at] = append(entries, l), l
	}
	for at, p := range file.Packages {
		byPath[at].link(p.Dependencies, p.OptionalDependencies, func(name, _ string) *locked {
			for _, dir := range ancestors(at) {
				if found := byPath[path.Join(dir, "node_modules", name)]; found != nil {
					return found
				}
			}
			return nil
		})
	}
	return entries, nil
}

type pnpmEntry struct {
	Name, Version        string
	Resolution           struct{ Integrity, Tarball, Type string }
	OS, CPU, Libc        words
	Dependencies         map[string]string
	OptionalDependencies map[string]string `yaml:"optionalDependencies"`
}

// parsePNPM reads pnpm-lock.yaml, in versions 6 and 9.
func parsePNPM(text []byte) ([]*locked, error) {
	var file struct {
		Packages, Snapshots map[string]pnpmEntry
		Patched             map[string]any `yaml:"patchedDependencies"`
	}
	// A first document may lock pnpm itself.
	if i := bytes.LastIndex(text, []byte("\n---")); i >= 0 {
		text = text[i:]
	}
	if err := yaml.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	// A key may start with a slash, and end with its peers in brackets.
	bare := func(key string) string {
		key, _, _ = strings.Cut(strings.TrimPrefix(key, "/"), "(")
		return key
	}
	var entries []*locked
	byKey := map[string]*locked{}
	for _, key := range keys(file.Packages) {
		p := file.Packages[key]
		name, version := splitID(bare(key))
		l := &locked{name: cmp.Or(p.Name, name), version: cmp.Or(p.Version, version), integrity: p.Resolution.Integrity, platform: platform{p.OS, p.CPU, p.Libc}}
		l.setSource(p.Resolution.Tarball)
		l.elsewhere = l.elsewhere || p.Resolution.Type != ""
		l.patched = file.Patched[l.id()] != nil || file.Patched[l.name] != nil
		entries, byKey[bare(key)] = append(entries, l), l
	}
	if file.Snapshots == nil {
		file.Snapshots = file.Packages
	}
	for _, key := range keys(file.Snapshots) {
		if l, p := byKey[bare(key)], file.Snapshots[key]; l != nil {
			l.patched = l.patched || strings.Contains(key, "(patch_hash=") && strings.Index(key, "(") == strings.Index(key, "(patch_hash=")
			l.link(p.Dependencies, p.OptionalDependencies, func(name, spec string) *locked { return cmp.Or(byKey[name+"@"+bare(spec)], byKey[bare(spec)]) })
		}
	}
	return entries, nil
}

var (
	yarnField     = regexp.MustCompile(`(?m)^( +(?:"[^"]*"|[^\s":]+)) +"?([^"\r\n]*)"?`)
	yarnKey       = regexp.MustCompile(`(?m)^[^\s#].*:`)
	yarnCondition = regexp.MustCompile(`(os|cpu|libc)=(\w+)`)
)

// parseYarn reads yarn.lock, in the format of Yarn 1 and in that of later ones.
func parseYarn(text []byte) ([]*locked, error) {
	classic := !bytes.Contains(text, []byte("\n__metadata:"))
	if classic { // It is nearly YAML. A key may be longer than YAML allows without "? ".
		text = yarnField.ReplaceAll(text, []byte(`$1: "$2"`))
		text = yarnKey.ReplaceAllFunc(text, func(key []byte) []byte {
			return []byte(`? "` + strings.ReplaceAll(string(key[:len(key)-1]), `"`, "") + "\"\n:")
		})
	}
	var file map[string]struct {
		Version, Resolved, Resolution, Integrity, Conditions string
		Dependencies                                         map[string]string
		OptionalDependencies                                 map[string]string                  `yaml:"optionalDependencies"`
		Meta                                                 map[string]struct{ Optional bool } `yaml:"dependenciesMeta"`
	}
	if err := yaml.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	var entries []*locked
	byKey, bySpec := map[string]*locked{}, map[string]*locked{}
	for _, key := range keys(file) {
		p, specs := file[key], strings.Split(key, ", ")
		name, source := splitID(cmp.Or(p.Resolution, specs[0]))
		if strings.Contains(source, "builtin<") { // Yarn's own patches serve only its way of installing.
			continue
		}
		l := &locked{name: name, version: p.Version, integrity: p.Integrity, patched: strings.HasPrefix(source, "patch:")}
		if classic {
			if alias, ok := strings.CutPrefix(source, "npm:"); ok {
				l.name, _ = splitID(alias)
			}
			l.setSource(cmp.Or(p.Resolved, "file:"))
			l.platform = platformOfName(l.name)
		} else {
			l.elsewhere = !strings.HasPrefix(source, "npm:")
		}
		for _, condition := range yarnCondition.FindAllStringSubmatch(p.Conditions, -1) {
			list := map[string]*words{"os": &l.OS, "cpu": &l.CPU, "libc": &l.Libc}[condition[1]]
			*list = append(*list, condition[2])
		}
		entries, byKey[key] = append(entries, l), l
		for _, spec := range specs {
			bySpec[spec] = l
		}
	}
	for key, l := range byKey {
		p, optional := file[key], map[string]string{}
		maps.Copy(optional, p.OptionalDependencies)
		for name, meta := range p.Meta {
			if meta.Optional {
				optional[name] = p.Dependencies[name]
				delete(p.Dependencies, name)
			}
		}
		l.link(p.Dependencies, optional, func(name, spec string) *locked { return cmp.Or(bySpec[name+"@"+spec], bySpec[name+"@npm:"+spec]) })
	}
	return entries, nil
}

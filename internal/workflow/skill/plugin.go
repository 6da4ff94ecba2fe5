package skill

import (
	"cmp"
	"io/fs"
	"path"
	"regexp"
	"strings"
)

// reference is "name=root//path", where path is in the plugin. A folder's ends with a slash.
var reference = regexp.MustCompile(`^([a-z0-9:-]+)=(.+?)//(.+)$`)

// FromReference returns the plugin's skill that ref names, without its description.
func FromReference(ref string) (s Skill, ok bool) {
	parts := reference.FindStringSubmatch(ref)
	if parts == nil {
		return Skill{}, false
	}
	name, root := parts[1], parts[2]
	inner, isFolder := strings.CutSuffix(parts[3], "/")
	if !fs.ValidPath(root) || !fs.ValidPath(inner) {
		return Skill{}, false
	}
	return Skill{Plugin: root, Path: path.Join(root, inner), Folder: name, Name: name, isCommand: !isFolder}, true
}

// Expand fills in the variables by which published skills name their places.
// pkg and workspace are the paths that a command sees.
func (s Skill) Expand(body, pkg, workspace string) string {
	// A skill that was copied out of a plugin still finds itself at skills/<folder> under this root.
	root := cmp.Or(s.Plugin, ".")
	return strings.NewReplacer(
		"${CLAUDE_SKILL_DIR}", path.Join(pkg, s.Directory()),
		"${CLAUDE_PLUGIN_ROOT}", path.Join(pkg, root),
		"${CLAUDE_PLUGIN_DATA}", path.Join(workspace, ".plugin-data", root),
		"${CLAUDE_PROJECT_DIR}", workspace,
	).Replace(body)
}

// Find returns the skill that a model means: by its folder, by its name, or by
// that less its plugin's, which is how a plugin's skills speak of each other.
func Find(skills []Skill, name string) (Skill, bool) {
	for _, matches := range []func(Skill) bool{
		func(s Skill) bool { return s.Folder == name },
		func(s Skill) bool { return s.Name == name },
		func(s Skill) bool { return s.Plugin != "" && strings.HasSuffix(s.Name, ":"+name) },
	} {
		for _, s := range skills {
			if matches(s) {
				return s, true
			}
		}
	}
	return Skill{}, false
}

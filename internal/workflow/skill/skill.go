// Package skill reads the skills of a package, each at skills/<folder>/SKILL.md
// or in a plugin.
//
// A skill that cannot load is an error that names its file and the reason,
// never a gap in a list. Text is returned whole, so that the caller can mask
// secrets before it cuts. Every fsys is the root of a package, and every error
// is a VALIDATION *fault.Error.
package skill

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

// Dir is the directory of a package that holds its skills.
const Dir = "skills"

// Skill is one entry of the catalog that a model sees.
type Skill struct {
	// Plugin is the root of the plugin that the skill came with, if any.
	Plugin string
	// Path is the skill's folder or a plugin's command file, if that is not Folder under Dir.
	Path        string
	Folder      string
	Name        string // from the front matter, else Folder
	Description string // one line of at most MaxDescriptionChars

	// isCommand says that Path is one Markdown file, with no folder of its own.
	isCommand bool
}

var folderName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)

// List returns every skill, by folder. Its error names each one that cannot
// load. A folder without a SKILL.md is not a skill.
func List(fsys fs.FS) ([]Skill, error) {
	skills, failures := survey(fsys)
	if len(failures) == 0 {
		return skills, nil
	}
	lines := make([]string, len(failures))
	for i, f := range failures {
		lines[i] = f.Error()
	}
	return nil, fault.New(fault.Validation, "%s", strings.Join(lines, "\n"))
}

// Load returns the skill whose folder, or else whose front-matter name, is name.
// A plugin's skill is named by the reference that the SDK's loadPlugin() gives.
func Load(fsys fs.FS, name string) (Skill, error) {
	if s, ok := FromReference(name); ok {
		doc, _, err := s.document(fsys)
		s.Description = doc.description
		return s, err
	}
	if folderName.MatchString(name) {
		if s, found, err := open(fsys, name); found {
			return s, err
		}
	}
	skills, failures := survey(fsys)
	var folders, matches []string
	var match Skill
	for _, s := range skills {
		folders = append(folders, s.Folder)
		if s.Name == name {
			match, matches = s, append(matches, s.Folder)
		}
	}
	if len(matches) == 1 {
		return match, nil
	}
	if len(matches) > 1 {
		return Skill{}, fault.New(fault.Validation, "the skills in %s are all named %q", strings.Join(matches, ", "), name).
			WithHint("ask for one by its folder")
	}
	have := "no skills"
	if len(folders) > 0 {
		have = strings.Join(folders, ", ")
	}
	for _, f := range failures {
		have += "; " + f.Error()
	}
	missing := fault.New(fault.Validation, "there is no skill %q (the package has %s)", name, have)
	if !folderName.MatchString(name) {
		return Skill{}, missing.WithHint("name a skill by its folder under %s/, not by a path", Dir)
	}
	return Skill{}, missing.WithHint("correct the name, or add %s/%s/SKILL.md to the package", Dir, name)
}

// survey opens everything under Dir that looks like a skill.
func survey(fsys fs.FS) (skills []Skill, failures []error) {
	if info, err := fs.Stat(fsys, Dir); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return nil, nil
	}
	entries, err := fs.ReadDir(fsys, Dir)
	if err != nil {
		return nil, []error{unreadable(Dir, err)}
	}
	for _, entry := range entries {
		name := entry.Name()
		if hidden(name) {
			continue
		}
		s, found, err := open(fsys, name)
		switch ext := path.Ext(name); {
		case err != nil:
			failures = append(failures, err)
		case found:
			skills = append(skills, s)
		case strings.EqualFold(ext, ".md") && !strings.EqualFold(name, "README.md"):
			folder := strings.TrimSuffix(name, ext)
			if strings.EqualFold(folder, "SKILL") {
				folder = "<name>"
			}
			failures = append(failures, fault.New(fault.Validation, "%s/%s: a skill needs a folder of its own", Dir, name).
				WithHint("move it to %s/%s/SKILL.md", Dir, folder))
		}
	}
	return skills, failures
}

// open loads the skill in folder. found is false if it has no SKILL.md.
func open(fsys fs.FS, folder string) (s Skill, found bool, err error) {
	file, err := mainFile(fsys, Skill{Folder: folder}.Directory())
	if err != nil || file == "" {
		return Skill{}, err != nil, err
	}
	if !folderName.MatchString(folder) {
		return Skill{}, true, fault.New(fault.Validation, "%s: %q cannot name a skill", file, folder).
			WithHint(`rename the folder: letters, digits, "-" and "_", starting with a letter or digit`)
	}
	doc, err := readDocument(fsys, file)
	if err != nil {
		return Skill{}, true, err
	}
	if doc.name == "" {
		doc.name = folder
	}
	return Skill{Folder: folder, Name: doc.name, Description: doc.description}, true, nil
}

// Directory returns where the skill lies in the package.
func (s Skill) Directory() string {
	if s.isCommand {
		return path.Dir(s.Path)
	}
	return cmp.Or(s.Path, path.Join(Dir, s.Folder))
}

// mainFile returns the path of dir's SKILL.md, in any case, or "".
func mainFile(fsys fs.FS, dir string) (string, error) {
	if !isDir(fsys, dir) {
		return "", nil
	}
	entries, err := fs.ReadDir(fsys, dir)
	if err != nil {
		return "", unreadable(dir, err)
	}
	// Entries are sorted, so the upper-case spelling wins.
	i := slices.IndexFunc(entries, func(e fs.DirEntry) bool { return strings.EqualFold(e.Name(), "SKILL.md") })
	if i < 0 {
		return "", nil
	}
	return dir + "/" + entries[i].Name(), nil
}

func isDir(fsys fs.FS, name string) bool {
	info, err := fs.Stat(fsys, name)
	return err == nil && info.IsDir()
}

// hidden reports whether a name is one that packages never ship.
func hidden(name string) bool { return strings.HasPrefix(name, ".") || name == "node_modules" }

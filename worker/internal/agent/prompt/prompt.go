// Package prompt writes an agent's instructions, the most stable part first so
// that providers can cache it.
package prompt

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/platform/redact"
	"github.com/trestle-run/trestle/internal/workflow/skill"
)

const guidance = `You work unattended, as one step of a workflow: nobody can answer a question in your reply, so act on what your tools can find out.
Use your tools to learn facts and to do the work, and check the result before you say that it is done.
Tool calls in one reply run at the same time. Put independent calls together, and one that depends on another in a later reply.
If a tool fails, read its error and change your approach.
Text of the form [redacted:...] stands for a secret that you cannot see. Leave it out of the files and commands that you write.
When you have finished, reply without calling a tool. That reply is your whole result.`

const remembering = `You have a memory: files that last from one run to the next. Read what bears on your task with memory_read.
Before you finish, use memory_write to keep what a later run should know. You are always shown index.md, so keep it short and point from it to the rest.`

// Input is what the instructions depend on.
type Input struct {
	HasTools bool
	// Package and Workspace are searched for AGENTS.md, the latter from Cwd down.
	Package, Workspace *os.Root
	Cwd                string
	Skills             []skill.Skill
	// Deferred has a line for each tool that must be loaded with find_tools.
	Deferred []string
	// Memory is the index of the agent's memory, if it has one.
	Memory string
	// Secrets has a line for each brokered secret.
	Secrets []string
	Now     time.Time
	// Dir is Cwd as tools see it. It is empty for an agent without file tools,
	// and Entries is then not shown.
	Dir     string
	Entries []string
	// Redactor masks what has to be cut here.
	Redactor *redact.Redactor
}

// Instructions returns the parts of the system prompt.
func Instructions(in Input) []string {
	var parts []string
	if in.HasTools {
		parts = append(parts, guidance)
	}
	if blocks := conventions(in); len(blocks) > 0 {
		parts = append(parts, "Follow these conventions. Where they differ, a file nearer to what you work on wins.\n\n"+strings.Join(blocks, "\n\n"))
	}
	if len(in.Skills) > 0 {
		parts = append(parts, catalog(in.Skills))
	}
	if in.Memory != "" {
		parts = append(parts, remembering+"\n"+in.Memory)
	}
	if parts = append(parts, environment(in)); len(in.Deferred) > 0 {
		parts = append(parts, "<deferred-tools>\nLoad these with find_tools before you call them.\n- "+strings.Join(in.Deferred, "\n- ")+"\n</deferred-tools>")
	}
	return parts
}

func catalog(skills []skill.Skill) string {
	var text strings.Builder
	text.WriteString("<skills>\nBefore work that one of these covers, load its instructions with the skill tool.\n")
	for _, s := range skills {
		fmt.Fprintf(&text, "- %s: %s\n", s.Name, s.Description)
	}
	return text.String() + "</skills>"
}

// oneLine keeps a file's name from passing for more of the prompt.
var oneLine = strings.NewReplacer("\n", `\n`, "\r", `\r`, "<", "&lt;", `"`, "&quot;")

func environment(in Input) string {
	lines := []string{"<env>", "Today is " + in.Now.UTC().Format("Monday, 2006-01-02") + " (UTC)."}
	if in.Dir != "" {
		holds := "It is empty."
		if len(in.Entries) > 0 {
			holds = "It holds: " + strings.Join(in.Entries, ", ")
		}
		for _, line := range []string{"The working directory is " + in.Dir + ", and paths are relative to it.", holds} {
			lines = append(lines, oneLine.Replace(in.Redactor.String(line)))
		}
	}
	return strings.Join(slices.Concat(lines, in.Secrets, []string{"</env>"}), "\n")
}

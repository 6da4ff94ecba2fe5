package dotenv

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
)

var (
	// A line with no value is blank, a comment, or a bare name, by which other tools take the shell's value.
	noValue    = regexp.MustCompile(`^[ \t]*(?:(?:export[ \t]+)?[\pL\d_.\[\]-]+[ \t]*)?(?:#.*)?\n`)
	assignment = regexp.MustCompile(`^[ \t]*(?:export[ \t]+)?([\pL\d_.\[\]-]+)[ \t]*[=:]`)
	quoted     = regexp.MustCompile(`^[ \t]*("(?:[^"\\]|\\(?s:.))*"|'[^']*'|` + "`[^`]*`" + `)[ \t]*(?:#.*)?\n`)
	comment    = regexp.MustCompile(`[ \t]#.*`)
	escapes    = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\$`, `$`, `\\`, `\`)

	errNoAssignment = errors.New("is not NAME=value")
	errQuote        = errors.New("has a quote that is not closed, or text after the closing one")
	errNeedsQuotes  = errors.New("has a part of a value of several lines; put that value in double quotes")
)

// parse reads text whose lines end in LF. An error names a line, and quotes nothing.
func parse(text string) (map[string]string, error) {
	values := map[string]string{}
	text += "\n"
	for rest := text; rest != ""; {
		if skipped := noValue.FindString(rest); skipped != "" {
			rest = rest[len(skipped):]
			continue
		}
		name, value, after, err := cutVariable(rest)
		if err != nil {
			return nil, fmt.Errorf("line %d %w", 1+strings.Count(text[:len(text)-len(rest)], "\n"), err)
		}
		if values[name], rest = value, after; value == "" {
			delete(values, name)
		}
	}
	return values, nil
}

func cutVariable(text string) (name, value, rest string, err error) {
	head := assignment.FindStringSubmatch(text)
	if head == nil {
		return "", "", "", errNoAssignment
	}
	name, text = head[1], text[len(head[0]):]
	if found := quoted.FindStringSubmatch(text); found != nil {
		if value = found[1][1 : len(found[1])-1]; found[1][0] == '"' {
			value = escapes.Replace(value)
		}
		return name, value, text[len(found[0]):], nil
	}
	line, rest, _ := strings.Cut(text, "\n")
	switch value = strings.TrimSpace(comment.ReplaceAllString(line, "")); {
	case strings.IndexAny(value, "\"'`") == 0:
		err = errQuote
	// The last line of base64 may end in "==", and would pass for a name, which the command prints.
	case line == "=" || strings.HasPrefix(value, "-----BEGIN") && !strings.Contains(value, "-----END"):
		err = errNeedsQuotes
	}
	return name, value, rest, err
}

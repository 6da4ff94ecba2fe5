package descriptor

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// CheckPath says why p is not a path inside a package or workspace, or returns nil.
func CheckPath(p string) error {
	const most = 512
	switch {
	case p == "":
		return errors.New("must not be empty")
	case utf8.RuneCountInString(p) > most:
		return fmt.Errorf("is over %d characters", most)
	case !utf8.ValidString(p) || strings.ContainsFunc(p, unicode.IsControl):
		return errors.New("must be UTF-8 without control characters")
	case strings.Contains(p, `\`):
		return errors.New(`must use "/" between directories, not "\"`)
	case p[0] == '/':
		return errors.New(`must be relative, without a leading "/"`)
	}
	for segment := range strings.SplitSeq(p, "/") {
		switch segment {
		case "..":
			return errors.New(`must not have a ".." segment`)
		case ".":
			return errors.New(`must not have a "." segment; write "a/b", not "./a/b"`)
		case "":
			return errors.New(`must not end in "/" or have "//"`)
		}
	}
	return nil
}

// check holds a value to a rule, if it is text.
func (r *report) check(n *node, rule func(string) error) {
	if text, ok := n.text(); ok && text != "" {
		if err := rule(text); err != nil {
			r.atValue(n, "%v", err)
		}
	}
}

// checkRules covers what the schema cannot say, or cannot say well. Values of
// the wrong type are skipped: the schema has reported those.
func (r *report) checkRules(root *node) {
	r.check(root.get("entry"), CheckPath)
	for _, n := range slices.Concat(root.get("files").members('['), root.get("setup", "inputs").members('['), root.get("workspace", "persist").members('[')) {
		r.check(n, CheckPath)
	}
	r.check(root.get("workspace", "key"), checkTemplate)
	r.checkFlow(root)
	for _, n := range root.get("notifications").members('[') {
		r.checkNotification(n)
	}
	for _, trigger := range root.get("triggers").members('[') {
		r.checkTrigger(trigger)
	}
	for _, n := range slices.Concat(root.get("egress", "allow").members('['), root.get("setup", "egress", "allow").members('['), root.get("repeatable").members('[')) {
		r.check(n, func(text string) error { _, err := ParseHost(text); return err })
	}
	r.check(root.get("resources", "memory"), sizeFrom(MinMemory))
	r.check(root.get("resources", "disk"), sizeFrom(minDisk))
	r.checkEnv(root)
	r.checkSetup(root)
}

func grantedSecrets(root *node) map[string]bool {
	granted := map[string]bool{}
	for _, secret := range root.get("permissions", "secrets").members('[') {
		name, _ := secret.get("name").text()
		granted[name] = true
	}
	return granted
}

func (r *report) notGranted(n *node, name string) {
	r.atValue(n, `the secret %s is not granted; add {"name": %[1]s} to permissions.secrets`, quote(name))
}

func (r *report) checkEnv(root *node) {
	granted := grantedSecrets(root)
	for _, n := range root.get("env").members('{') {
		if n.key == "" || utf8.RuneCountInString(n.key) > 120 || strings.ContainsAny(n.key, "=\x00") {
			r.atKey(n, `a variable's name must have 1 to 120 characters, and no "=" or NUL`)
		}
		value, _ := n.text()
		switch name, isSecret := EnvSecret(value); {
		case strings.Contains(value, "\x00"):
			r.atValue(n, "an environment variable cannot hold a NUL character")
		case isSecret && !granted[name]:
			r.notGranted(n, name)
		case !isSecret && strings.Contains(value, "${{"):
			r.atValue(n, `a value with "${{" must be wholly "${{ secrets.NAME }}"; join text to a secret in the program`)
		}
	}
}

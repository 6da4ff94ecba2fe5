package question

import (
	"encoding/json"
	"strings"
)

// ApprovalEntry begins the entry of a question that an org's policy or an agent's `approval` asks.
const ApprovalEntry = "approval "

// The answers to a question that asks whether something may run.
const (
	Approve = "approve"
	Deny    = "deny"
)

// ApprovalForm is the form of such a question.
func ApprovalForm() string {
	text, _ := json.Marshal(Form{Kind: Choice, Options: []string{Approve, Deny}, AllowOther: new(false)}) // Strings always encode.
	return string(text)
}

// IsApproval reports whether a question is about a tool call. A declarative tool asks its own as a pause.
func IsApproval(entry, formJSON string) bool {
	return strings.HasPrefix(entry, ApprovalEntry) || strings.HasPrefix(entry, "pause ") && formJSON == ApprovalForm()
}

// Approved reports whether the answer to an ApprovalForm is a yes.
func Approved(answerJSON string) bool {
	var given struct{ Value string }
	return json.Unmarshal([]byte(answerJSON), &given) == nil && given.Value == Approve
}

package idp

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/trestle-run/trestle/internal/platform/fault"
)

const (
	maxGroups       = 1000
	maxGroupBytes   = 1024
	maxEmailBytes   = 254
	maxSubjectBytes = 255
)

// Identity is what a provider vouches for.
type Identity struct {
	// Subject is the provider's lasting name for the person.
	Subject     string
	Email, Name string
	// Groups is sorted, and no name in it has a control character.
	Groups []string
}

// FoldEmail puts an address in lower case. It leaves letters outside ASCII
// alone, as some of them would turn into another person's address.
func FoldEmail(email string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, strings.TrimSpace(email))
}

// claims are those of an ID token, or of the provider's userinfo endpoint.
type claims map[string]any

func (c claims) text(name string) string {
	text, _ := c[name].(string)
	return text
}

// verifiedEmail is empty if there is none. Some providers write true as a
// string, and Microsoft Entra has a claim of its own.
func (c claims) verifiedEmail() string {
	verified, stated := c["email_verified"]
	if !stated {
		verified = c["xms_edov"]
	}
	if verified != true && verified != "true" {
		return ""
	}
	return c.text("email")
}

// incomplete reports whether userinfo may know more, as some providers keep their ID tokens small.
func (c claims) incomplete(groupsClaim string) bool {
	_, hasGroups := c[groupsClaim]
	return c.verifiedEmail() == "" || !hasGroups
}

// complete adds what c lacks. An address and its verification come from one place.
func (c claims) complete(more claims, groupsClaim string) {
	if email := more.verifiedEmail(); email != "" && c.verifiedEmail() == "" {
		c["email"], c["email_verified"] = email, true
	}
	for _, name := range []string{"name", groupsClaim} {
		if c[name] == nil {
			c[name] = more[name]
		}
	}
}

var emailPattern = regexp.MustCompile(`^[^@\pZ\pC]+@[^@\pZ\pC]+$`)

func (c claims) identity(subject, groupsClaim string) (Identity, error) {
	email := FoldEmail(c.verifiedEmail())
	if !emailPattern.MatchString(email) || len(email) > maxEmailBytes {
		return Identity{}, fault.New(fault.Forbidden, "the identity provider gave no verified email address for you").
			WithHint("verify your address there, or ask an admin to have it send the claims email and email_verified")
	}
	if strings.HasSuffix(c.text("iss"), "accounts.google.com") && c.text("hd") == "" && !strings.HasSuffix(email, "@gmail.com") {
		return Identity{}, fault.New(fault.Forbidden, "Google does not manage %s, so it cannot say that the address is still yours", email).
			WithHint("sign in with your organisation's Google account")
	}
	if subject == "" || len(subject) > maxSubjectBytes {
		return Identity{}, fault.New(fault.ProviderError, "the identity provider's claim sub must have 1 to %d bytes", maxSubjectBytes)
	}
	groups, err := c.groups(groupsClaim)
	words := strings.FieldsFunc(c.text("name"), func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)
	})
	name := fmt.Sprintf("%.100s", strings.Join(words, " "))
	return Identity{Subject: subject, Email: email, Name: cmp.Or(name, email), Groups: groups}, err
}

func (c claims) groups(claim string) ([]string, error) {
	listed, isList := c[claim].([]any)
	if !isList && c[claim] != nil && c[claim] != "" { // Some providers send a list of one as a string.
		listed = []any{c[claim]}
	}
	elsewhere, _ := c["_claim_names"].(map[string]any)
	if len(listed) > maxGroups || len(listed) == 0 && elsewhere[claim] != nil {
		return nil, fault.New(fault.LimitExceeded, "you are in more groups than the identity provider will list, or than the limit of %d", maxGroups).
			WithHint("ask an admin to have it send only the groups that matter to Trestle")
	}
	var groups []string
	for _, item := range listed {
		name, _ := item.(string)
		if name == "" || len(name) > maxGroupBytes || strings.ContainsFunc(name, unicode.IsControl) {
			return nil, fault.New(fault.ProviderError, "the identity provider's claim %s is not a list of names, each one line of up to %d bytes", claim, maxGroupBytes).
				WithHint("ask an admin to check the claim at the provider, or `trestle sso set --groups-claim`")
		}
		groups = append(groups, name)
	}
	slices.Sort(groups)
	return slices.Compact(groups), nil
}

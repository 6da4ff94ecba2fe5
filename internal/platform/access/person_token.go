package access

import (
	"crypto/sha256"
	"encoding/hex"
)

// PersonPrefix begins the token of a person's sign-in.
const PersonPrefix = SignInPrefix + "sso_"

// PersonToken joins the halves of a person's token. Whoever is to hold it makes
// the secret, and shows only its Challenge to get the code. So the code can be
// carried from a browser to a terminal, and is of no use to anyone on the way.
func PersonToken(code, secret string) string { return PersonPrefix + code + "_" + secret }

// Challenge stands for the secret half of a person's token.
func Challenge(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

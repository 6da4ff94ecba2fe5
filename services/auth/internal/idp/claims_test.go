package idp

import "testing"

func TestGoogleVouchesOnlyForAddressesThatItManages(t *testing.T) {
	for _, c := range []struct {
		email, domain string
		admitted      bool
	}{{"ada@example.com", "example.com", true}, {"ada@gmail.com", "", true}, {"ada@example.com", "", false}} {
		said := claims{"iss": "https://accounts.google.com", "email": c.email, "email_verified": true, "hd": c.domain}
		if _, err := said.identity("1", "groups"); (err == nil) != c.admitted {
			t.Errorf("%+v: %v", c, err)
		}
	}
}

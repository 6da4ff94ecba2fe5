package access

// SignInPrefix begins the token of a sign-in, which stands for an API key or a
// person. Each half of the rest is too long to guess, so the gateway can keep the
// halves apart.
const SignInPrefix = "trestle_signin_"

// How the tokens that are made for programs begin. A worker masks them by this
// alone, since one that another attempt left in a file may still be good.
const (
	APITokenPrefix = "trestle_api_"
	// IDTokenPrefix is `{"kid":"trestle` in base64.
	IDTokenPrefix = "eyJraWQiOiJ0cmVzdGxl"
)

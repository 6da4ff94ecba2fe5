package access

// SignInPrefix begins the token of a sign-in, which stands for an API key. Each
// half of the rest is too long to guess, so the gateway can keep the halves apart.
const SignInPrefix = "trestle_signin_"

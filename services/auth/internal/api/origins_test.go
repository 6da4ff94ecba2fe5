package api

import "testing"

func TestAnOriginIsStoredAsABrowserWritesIt(t *testing.T) {
	for typed, want := range map[string]string{
		" HTTPS://Shop.Example.com:443/\r\n": "https://shop.example.com",
		"http://localhost:3000":              "http://localhost:3000",
		"http://example.com:443":             "http://example.com:443",
		"http://[::1]:80":                    "http://[::1]",
		"https://bücher.example":             "https://xn--bcher-kva.example",
		"capacitor://localhost":              "capacitor://localhost",

		"": "", "null": "", "*": "", "shop.example.com": "", "localhost:3000": "", "https://": "", "https://*.example.com": "",
		"https://example.com/app": "", "https://example.com?a": "", "https://me@example.com": "", "https://example.com:": "",
	} {
		if got, err := parseOrigin(typed); got != want || (err == nil) != (want != "") {
			t.Errorf("parseOrigin(%q) = %q, %v; want %q", typed, got, err, want)
		}
	}
}

// Package xauth encodes an X server's cookie, of 16 bytes.
package xauth

import "slices"

const scheme = "MIT-MAGIC-COOKIE-1"

// File is an Xauthority file that gives the cookie for any display.
func File(cookie []byte) []byte {
	return slices.Concat([]byte{0xff, 0xff, 0, 0, 0, 0, 0, byte(len(scheme))}, []byte(scheme), []byte{0, byte(len(cookie))}, cookie)
}

// Greeting is the first message of a little-endian client that has the cookie.
func Greeting(cookie []byte) []byte {
	return slices.Concat([]byte{'l', 0, 11, 0, 0, 0, byte(len(scheme)), 0, byte(len(cookie)), 0, 0, 0}, []byte(scheme), []byte{0, 0}, cookie)
}

package sandbox

import "testing"

// PretendLandlock makes new sandboxes use no more than that version has.
func PretendLandlock(t *testing.T, version int) {
	actual := landlockABI
	landlockABI = func() int { return min(version, actual()) }
	t.Cleanup(func() { landlockABI = actual })
}

// ScopesSignals reports whether Landlock keeps signals in their domain.
func ScopesSignals() bool { return landlockABI() >= abiScopes }

//go:build !linux

package snapshot

// notifier exists only on Linux. Elsewhere an Index walks.
type notifier struct{}

func newNotifier() *notifier { return nil }

func (*notifier) watch(int, string) bool              { return false }
func (*notifier) drain(func(string, bool, bool)) bool { return false }
func (*notifier) close()                              {}

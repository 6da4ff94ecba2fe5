package e2e

import "testing"

func checkTheChatExample(t *testing.T, c *routed) {}

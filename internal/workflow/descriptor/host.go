package descriptor

import (
	"errors"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// Host is an entry of egress.allow or of repeatable.
type Host struct {
	// Name is a name in lower case, or an address.
	Name string
	// Below means every name under Name, and not Name itself.
	Below bool
	// Port 0 means all.
	Port uint16
}

var hostName = regexp.MustCompile(`^([a-z0-9_-]+\.)*[a-z0-9_-]*[a-z_][a-z0-9_-]*$`)

// ParseHost reads an entry.
func ParseHost(text string) (h Host, err error) {
	if strings.Contains(text, "/") {
		return h, errors.New(`must be a host such as "api.example.com", without a scheme or path`)
	}
	if name, port, err := net.SplitHostPort(text); err == nil {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return h, errors.New("must have a port from 1 to 65535, or none")
		}
		text, h.Port = name, uint16(number)
	}
	if ip, err := netip.ParseAddr(strings.Trim(text, "[]")); err == nil && ip.Zone() == "" {
		h.Name = ip.Unmap().String()
		return h, nil
	}
	if h.Name, h.Below = strings.CutPrefix(strings.ToLower(strings.TrimSuffix(text, ".")), "*."); !hostName.MatchString(h.Name) {
		return h, errors.New(`must be an address or an ASCII name such as "api.example.com" or "*.example.com", with or without a port`)
	}
	return h, nil
}

// Matches reports whether h takes in a port of a host, which is a name in any
// case or an address in any spelling.
func (h Host) Matches(host string, port uint16) bool {
	if h.Port != 0 && h.Port != port {
		return false
	}
	if ip, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil {
		return h.Name == ip.Unmap().String()
	}
	name := strings.ToLower(strings.TrimSuffix(host, "."))
	if h.Below {
		return strings.HasSuffix(name, "."+h.Name)
	}
	return name == h.Name
}

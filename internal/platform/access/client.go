package access

import (
	authv1 "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	"github.com/trestle-run/trestle/internal/platform/fault"
)

// ClientTokenPrefix begins the token that a back end hands to a browser.
const ClientTokenPrefix = "trestle_client_"

// ErrClientTokenExpired refuses a call, or ends a stream.
var ErrClientTokenExpired = fault.New(fault.Unauthorized, "the client token has expired").WithHint("get a new one from your back end")

// Starter returns the key or the person whose right to start runs c has. For a client token, that is its maker.
func (c Caller) Starter() *authv1.KeyHolder {
	if client := c.GetClient(); client != nil {
		return client.GetMaker()
	}
	return c.GetKey()
}

// Speaker returns who an answer or a message is from. A client token must not pass for its maker.
func (c Caller) Speaker() *authv1.KeyHolder {
	if maker := c.GetClient().GetMaker(); maker != nil {
		return &authv1.KeyHolder{Id: maker.GetId(), Name: "a client of " + maker.GetName()}
	}
	return c.GetKey()
}

package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
)

// DialWith is Dial with lookup in place of DNS, asked often.
func (id *Identity) DialWith(service, address string, lookup func(context.Context, string) ([]string, error)) (*grpc.ClientConn, error) {
	return id.dial(service, &replicas{addresses: []string{address}, lookup: lookup, every: 5 * time.Millisecond})
}

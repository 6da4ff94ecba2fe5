package rpc

import (
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"

	apiv1 "github.com/trestle-run/trestle/gen/trestle/api/v1"

	// Methods must see every contract, whichever of them the caller imports.
	_ "github.com/trestle-run/trestle/gen/trestle/agentloop/v1"
	_ "github.com/trestle-run/trestle/gen/trestle/artifact/v1"
	_ "github.com/trestle-run/trestle/gen/trestle/auth/v1"
	_ "github.com/trestle-run/trestle/gen/trestle/computer/v1"
	_ "github.com/trestle-run/trestle/gen/trestle/runner/v1"
)

// Method is one RPC, as its proto declares it.
type Method struct {
	protoreflect.MethodDescriptor
	// Path is "/trestle.runner.v1.RunService/StartRun".
	Path string
	// Service is the part of Trestle that serves it, such as Runner.
	Service string
	Access  *apiv1.Access
	// Safe means that a repeat does no harm.
	Safe bool
}

// Public reports whether the gateway serves m.
func (m Method) Public() bool {
	return m.Access.GetRole() != apiv1.Role_ROLE_UNSPECIFIED || m.Access.GetWorker() || m.Access.GetRun()
}

// Waits reports whether a caller can ask m to answer only when a run has ended.
func (m Method) Waits() bool { return m.Input().Fields().ByName("wait") != nil }

// Methods lists every RPC of Trestle by path.
var Methods = sync.OnceValue(func() []Method {
	var all []Method
	protoregistry.GlobalFiles.RangeFiles(func(file protoreflect.FileDescriptor) bool {
		pkg, ours := strings.CutPrefix(string(file.Package()), "trestle.")
		owner, _, _ := strings.Cut(pkg, ".")
		for i := 0; ours && i < file.Services().Len(); i++ {
			service := file.Services().Get(i)
			for j := range service.Methods().Len() {
				method := service.Methods().Get(j)
				options := method.Options().(*descriptorpb.MethodOptions)
				all = append(all, Method{
					MethodDescriptor: method,
					Path:             "/" + string(service.FullName()) + "/" + string(method.Name()),
					Service:          owner,
					Access:           proto.GetExtension(options, apiv1.E_Access).(*apiv1.Access),
					Safe:             options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN,
				})
			}
		}
		return true
	})
	slices.SortFunc(all, func(a, b Method) int { return strings.Compare(a.Path, b.Path) })
	return all
})

// FindMethod returns the RPC with the given path.
func FindMethod(path string) (Method, bool) {
	all := Methods()
	i, ok := slices.BinarySearchFunc(all, path, func(m Method, path string) int { return strings.Compare(m.Path, path) })
	if !ok {
		return Method{}, false
	}
	return all[i], true
}

package e2e

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"
)

func TestProtoBuildsWithPlainProtoc(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	tool(t, "..", nil, "cp", "-R", "proto", dir)
	goPlugin := tool(t, "..", nil, "go", "tool", "-n", "protoc-gen-go")
	tool(t, dir, nil, "sh", "-c", `mkdir out && protoc -I proto --descriptor_set_out=set --java_out=out --python_out=out `+
		`--plugin=protoc-gen-go="$0" --go_out=out $(find proto -name '*.proto')`, goPlugin)

	for _, file := range []string{"trestle/runner/v1/run_pb2.py", "buf/validate/validate_pb2.py", module + "/gen/trestle/runner/v1/run.pb.go"} {
		_, err := os.Stat(filepath.Join(dir, "out", file))
		must(t, err)
	}
	raw, err := os.ReadFile(filepath.Join(dir, "set"))
	must(t, err)
	var set descriptorpb.FileDescriptorSet
	must(t, proto.Unmarshal(raw, &set))
	for _, file := range set.GetFile() {
		if name, isOurs := strings.CutPrefix(file.GetPackage(), "trestle."); isOurs {
			want := fmt.Sprintf("%s/gen/%s;%s", module, path.Dir(file.GetName()), strings.ReplaceAll(name, ".", ""))
			equal(t, file.GetName()+"'s go_package", file.GetOptions().GetGoPackage(), want)
		}
	}
}

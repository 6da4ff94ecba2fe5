// Command validateproto prints buf/validate/validate.proto from the Go module
// that Trestle links, so that generating needs no schema registry and the rules
// cannot drift from the code that enforces them. The file is committed, so that
// proto/ builds with plain protoc.
package main

import (
	"fmt"
	"log"
	"os"

	"buf.build/gen/go/bufbuild/protovalidate/protocolbuffers/go/buf/validate"
	"github.com/jhump/protoreflect/v2/protoprint"
)

// notice is what the file's licence asks a copy to carry.
const notice = `// Copyright 2023-2026 Buf Technologies, Inc.
// SPDX-License-Identifier: Apache-2.0
//
// This file is part of protovalidate (https://github.com/bufbuild/protovalidate).
// The text of its licence is in LICENSE, at the root of this repository.
//
// Changed from the original: tools/validateproto prints it from its compiled
// descriptor, so it has no comments and another layout. DO NOT EDIT.
`

func main() {
	fmt.Print(notice, "\n")
	var printer protoprint.Printer
	if err := printer.PrintProtoFile(validate.File_buf_validate_validate_proto, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

// Package sdk carries the TypeScript SDK inside the binary. It is compiled when
// first asked for, so building Trestle needs no Node and commits no output.
package sdk

import (
	"embed"
	"fmt"
	"io/fs"
	"sync"

	"github.com/evanw/esbuild/pkg/api"
)

// Name is what programs import, and DefineName what declarative workflows do.
// ClientName is for applications, and the platform does not supply it.
const (
	Name       = "@trestle/sdk"
	DefineName = Name + "/define"
	ClientName = Name + "/client"
)

// Aliases maps the other names under which the SDK is imported to its own.
var Aliases = map[string]string{"@boardwalk-labs/workflow": Name, "@nylorun/agents": DefineName, "@nylorun/agents/define": DefineName}

// HostFile is the file of Runtime that Node is started with.
const HostFile = "host.cjs"

// InspectedFile is the name of InspectedHost.
const InspectedFile = "inspected.cjs"

// rehearsal is what a waiting process practises on. It begins as every bundle does.
const rehearsal = `import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";
createRequire(import.meta.url);
export default () => fileURLToPath(import.meta.url);`

// This is all of src but the client, which is for applications and has dependencies.
//
//go:embed typescript/src/*.ts typescript/src/define
var public embed.FS

//go:embed typescript/host
var host embed.FS

// Source returns the TypeScript sources of the SDK; index.ts is at its root.
func Source() fs.FS {
	sub, err := fs.Sub(public, "typescript/src")
	if err != nil {
		panic(err) // The path is a constant.
	}
	return sub
}

// Exports maps each import name to the names that it exports at run time.
func Exports() map[string][]string {
	return map[string][]string{Name: library().exports, DefineName: defineLibrary().exports}
}

// Runtime returns the files of a program directory, by slash-separated path:
// HostFile, and the SDK under node_modules. Callers must not change them.
func Runtime() map[string][]byte {
	const dir = "node_modules/" + Name
	return map[string][]byte{
		HostFile:              hostProgram().code,
		dir + "/index.mjs":    library().code,
		dir + "/define.mjs":   defineLibrary().code,
		"rehearsal.mjs":       []byte(rehearsal),
		"interpreted.mjs":     defineHost().code,
		dir + "/package.json": fmt.Appendf(nil, `{"name":%q,"type":"module","exports":{".":"./index.mjs","./define":"./define.mjs"}}`, Name),
	}
}

// InspectedHost returns what Node is started with under a debugger. It must lie beside HostFile.
func InspectedHost() []byte {
	return compileAs(api.FormatCommonJS, "typescript/host/inspected.ts").code
}

// Describer returns the module that loads a bundle, and writes its definition and schemas to a file.
func Describer() []byte { return describer().code }

// Deriver returns the module that answers with the schemas of an entry's TypeScript types.
func Deriver() []byte { return compile("typescript/host/signature/derive.ts").code }

// LiteralChecker returns the module that judges the durations and limits that a bundle spells out.
func LiteralChecker() string { return string(compile("typescript/host/literals.ts").code) }

// Evaluator returns the module that lists the cases of an evaluation's bundle, and runs their checks.
func Evaluator() []byte { return compile("typescript/host/evaluation/main.ts").code }

// Installer returns the CommonJS script that makes the node_modules of a package's whole dependencies.
func Installer() string { return string(installer().code) }

// CodeHost returns the module that runs the code of an agent's run_code.
func CodeHost() string { return string(codeHost().code) }

var (
	describer     = sync.OnceValue(func() module { return compile("typescript/host/define/describe.ts") })
	codeHost      = sync.OnceValue(func() module { return compile("typescript/host/code.ts") })
	installer     = sync.OnceValue(func() module { return compileAs(api.FormatCommonJS, "typescript/host/install.ts") })
	library       = sync.OnceValue(func() module { return compile("typescript/src/index.ts") })
	defineLibrary = sync.OnceValue(func() module { return compile("typescript/src/define/index.ts") })
	defineHost    = sync.OnceValue(func() module { return compile("typescript/host/define/interpreted.ts") })
	hostProgram   = sync.OnceValue(func() module { return compileAs(api.FormatCommonJS, "typescript/host/main.ts") })
)

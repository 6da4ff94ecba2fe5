package e2e

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// differentialPrelude is what generated programs call. Each effect sends the
// variable carry, which holds the last reply and the clock and random values
// drawn since, and gets a reply that no repeat of it would get.
const differentialPrelude = `import { exec, execSync } from "node:child_process";
import crypto from "node:crypto";
import fs from "node:fs";
import http from "node:http";
import { promisify } from "node:util";
import * as sdk from "@trestle/sdk";

let service;
const heard = {};

const viaFetch = async (name, sent, method) => {
	const url = service + "/" + name;
	return (await (method === "GET" ? fetch(url + "?" + sent) : fetch(url, { method, body: sent }))).text();
};
const viaHTTP = (name, sent, method) => new Promise((resolve, reject) => {
	const request = http.request(service + "/" + name + (method === "GET" ? "?" + sent : ""), { method }, (response) => {
		let text = "";
		response.on("data", (chunk) => { text += chunk; }).on("end", () => resolve(text)).on("error", reject);
	});
	request.on("error", reject).end(method === "GET" ? undefined : sent);
});
// A command appends its own line. Its name comes first, where a notice does not cut it off.
const script = (name, sent, file) => ": " + name + "; bash -c '" + [
	"exec 5<>/dev/tcp/" + new URL(service).host.replace(":", "/"),
	'printf "GET /' + name + "?" + sent + ' HTTP/1.0\\r\\n\\r\\n" >&5',
	"got=$(tail -n 1 <&5)", 'echo "' + name + " " + sent + ' $got" >> ' + file, "printf %s $got",
].join(" && ") + "'";
const viaShell = async (...args) => (await sdk.shell(script(...args))).stdout;
const viaExec = async (...args) => (await promisify(exec)(script(...args))).stdout;
const viaExecSync = (...args) => execSync(script(...args), { encoding: "utf8" });
const viaQuestion = async (key, prompt) => (await sdk.humanInput({ key, prompt, input: { kind: "text" } })).value;
const viaAgent = (name, sent, execute) =>
	sdk.agent(name + " " + sent, { ...MODEL, builtins: "none", tools: [{ name: "act", description: "Acts.", inputSchema: {}, execute }] });

function keep(name, sent, got, file, flag) {
	heard[name] = sent + " " + got;
	if (file) fs.writeFileSync(file, name + " " + heard[name] + "\n", { flag });
	return got;
}

async function runProgram(input) {
	service = input.service;
	await programs[input.program]();
	return { heard, files: Object.fromEntries(fs.readdirSync(".").map((name) => [name, fs.readFileSync(name, "utf8")])) };
}

export default (input) => (input.fresh ? sdk.fresh(() => runProgram(input)) : runProgram(input));
`

// effectKind decides what may follow when a crash cuts an effect off.
type effectKind int

const (
	readEffect effectKind = iota
	postEffect
	commandEffect
	questionEffect
	agentEffect
)

// effect is one call that a generated program makes, once.
type effect struct {
	// name is unique among all programs, and is no part of another's.
	name string
	kind effectKind
	// file gets a line for it, which replaces its content if overwrites is set.
	file       string
	overwrites bool
	// inBranch says that other calls of the program may overlap with it.
	inBranch bool
}

// generatedProgram is plain code, with no step().
type generatedProgram struct {
	number int
	source string
	// effects are in the order in which each file gets its lines.
	effects []effect
	// stops says, for each restart, at which of its calls since the last one the program is held.
	stops []stop

	random   *rand.Rand
	blocks   int
	inBranch bool
	waits    bool
}

type stop struct {
	call int
	// early lets the program go just before the signal, which then lands in whatever it does next.
	early bool
}

// generateProgram gives the same program for a seed and a number, however many others there are.
// One that is to wait asks more questions, and is never stopped.
func generateProgram(seed uint64, number int, waits bool) *generatedProgram {
	const mostRestarts = 4
	p := &generatedProgram{number: number, waits: waits, random: rand.New(rand.NewPCG(seed, uint64(number)))}
	p.source = p.block(10, 0)
	if waits {
		return p
	}
	for range mostRestarts {
		p.stops = append(p.stops, stop{call: 2 + p.random.IntN(5), early: p.random.IntN(3) == 0})
	}
	return p
}

// block is a function that runs in order, and has files of its own.
func (p *generatedProgram) block(effects, depth int) string {
	p.blocks++
	files, lines := fmt.Sprint("block-", p.blocks), []string{`let carry = "start";`}
	for range effects {
		for range p.random.IntN(3) {
			lines = append(lines, p.pick(
				`carry += "." + Date.now();`, `carry += "." + new Date().toISOString();`,
				`carry += "." + Math.random();`, `carry += "." + crypto.randomUUID();`, `carry += "." + crypto.randomBytes(4).toString("hex");`,
				fmt.Sprintf(`await new Promise((resolve) => setTimeout(resolve, %d));`, p.random.IntN(30))))
		}
		if depth == 0 && p.random.IntN(6) == 0 {
			lines = append(lines, p.parallel())
		}
		lines = append(lines, p.effect(files, depth))
	}
	indent := "\n" + strings.Repeat("\t", depth)
	return "async () => {" + indent + "\t" + strings.Join(append(lines, "return carry;"), indent+"\t") + indent + "}"
}

// parallel carries on the order in which its branches ended, so a replay must keep that too.
func (p *generatedProgram) parallel() string {
	p.inBranch = true
	defer func() { p.inBranch = false }()
	var branches []string
	for range 2 + p.random.IntN(2) {
		branches = append(branches, p.block(1+p.random.IntN(2), 1))
	}
	return "await sdk.parallel([" + strings.Join(branches, ", ") + `].map((branch, i) => async () => { await branch(); carry += "." + i; }));`
}

func (p *generatedProgram) effect(files string, depth int) string {
	e := effect{file: files + ".log", inBranch: p.inBranch}
	var call string
	switch roll := p.random.IntN(12); {
	case roll < 2:
		e.kind, call = readEffect, p.pick("viaFetch", "viaHTTP")+`(NAME, carry, "GET")`
	case roll < 5:
		e.kind, call = commandEffect, fmt.Sprintf("%s(NAME, carry, %q)", p.pick("viaShell", "viaExec", "viaExecSync"), e.file)
	case roll < 6, p.waits && roll >= 10:
		e.kind, call = questionEffect, "viaQuestion(NAME, carry)"
	case roll < 8 && depth < 2:
		e.kind, call = agentEffect, "viaAgent(NAME, carry, "+p.block(1+p.random.IntN(2), 2)+")"
	default:
		e.kind, call = postEffect, p.pick("viaFetch", "viaHTTP")+`(NAME, carry, "POST")`
	}
	write := fmt.Sprintf(`, %q, "a"`, e.file)
	if e.kind == commandEffect {
		write = ""
	} else if p.random.IntN(4) == 0 {
		e.file, e.overwrites = files+".last", true
		write = fmt.Sprintf(`, %q, "w"`, e.file)
	}
	// Short, since a notice hides a word of a command that is long enough to be a token.
	e.name = fmt.Sprintf("p%xi%xx", p.number, len(p.effects))
	p.effects = append(p.effects, e)
	return strings.ReplaceAll("carry = keep(NAME, carry, await "+call+write+");", "NAME", `"`+e.name+`"`)
}

func (p *generatedProgram) pick(choices ...string) string {
	return choices[p.random.IntN(len(choices))]
}

// differentialSource is one workflow that holds all of the programs, as a deploy costs more than a run.
func differentialSource(programs []*generatedProgram) string {
	source := differentialPrelude + "const programs = {\n"
	for _, p := range programs {
		source += fmt.Sprintf("%d: %s,\n", p.number, p.source)
	}
	return source + "};\n"
}

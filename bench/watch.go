package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/trestle-run/trestle/internal/platform/filetree"
)

// watchedPackage has the libraries that the entries choose from, and the compiler that `trestle init` lists.
const watchedPackage = `{"private": true, "type": "module", "devDependencies": {"typescript": "6.0.3"}, "dependencies": {
	"ajv": "8.21.0", "axios": "1.23.0", "csv-parse": "7.0.3", "date-fns": "4.4.0", "dayjs": "1.11.23", "handlebars": "4.7.10", "js-yaml": "5.6.2",
	"lodash-es": "4.18.1", "marked": "15.0.12", "mime-types": "3.0.2", "ms": "2.1.3", "mustache": "4.2.0", "nanoid": "5.1.16", "p-limit": "7.3.3",
	"qs": "6.17.2", "semver": "7.8.6", "slugify": "1.6.9", "uuid": "11.1.1", "yaml": "2.9.1", "zod": "4.6.7",
	"chalk":"5.6.2", "debug":"4.4.3", "deepmerge":"4.3.1", "eventemitter3":"5.0.4", "p-retry":"6.2.1", "picomatch":"4.0.7"}}`

// Each entry imports these 13 libraries, and 7 more.
const commonImports = `import { parse as csv } from "csv-parse/sync"; import dayjs from "dayjs"; import { load } from "js-yaml";
import { marked } from "marked"; import ms from "ms"; import Mustache from "mustache"; import { nanoid } from "nanoid";
import pLimit from "p-limit"; import qs from "qs"; import semver from "semver"; import slugify from "slugify";
import { v4 } from "uuid"; import * as z from "zod";
const common = [csv, dayjs, load, marked, ms, Mustache, nanoid, pLimit, qs, semver, slugify, v4, z.object];
`

const smallImports = `import chalk from "chalk"; import debug from "debug"; import merge from "deepmerge"; import Emitter from "eventemitter3";
import groupBy from "lodash-es/groupBy.js"; import pRetry from "p-retry"; import picomatch from "picomatch";
const used = [...common, chalk, debug, merge, Emitter, groupBy, pRetry, picomatch];
`

const largeImports = `import Ajv from "ajv"; import axios from "axios"; import { format } from "date-fns"; import Handlebars from "handlebars";
import { groupBy } from "lodash-es"; import mime from "mime-types"; import YAML from "yaml";
const used = [...common, Ajv, axios, format, Handlebars, groupBy, mime, YAML];
`

const declaredSchemas = `export const inputSchema = z.object({ name: z.string().optional() }), outputSchema = z.object({ count: z.number() });
`

// watchedRun prints the number of its save.
const watchedRun = `export default async function run(input: { name?: string }): Promise<{ count: number }> {
	console.log("save %d");
	return { count: used.length };
}`

// watchSave times `trestle run --watch`, from a save to the new run's first line.
func watchSave(b *bench) error {
	dir := b.path("watched")
	files := map[string][]byte{
		"package.json": []byte(watchedPackage), "src/index.ts": nil,
		"workflow.jsonc": []byte(`{"slug": "watched", "triggers": [{"kind": "manual"}]}`),
	}
	if err := filetree.Write(dir, files); err != nil {
		return err
	}
	install := exec.CommandContext(b.ctx, "npm", "install", "--no-audit", "--no-fund", "--ignore-scripts")
	install.Dir = dir
	if output, err := install.CombinedOutput(); err != nil {
		return fmt.Errorf("npm install: %w\n%s", err, output)
	}
	for _, variant := range []struct{ name, code string }{
		{"schemas from types", smallImports},
		{"schemas from Zod", smallImports + declaredSchemas},
		{"7 of them large, schemas from types", largeImports},
	} {
		took, err := b.timeSaves(dir, commonImports+variant.code+watchedRun)
		if err != nil {
			return err
		}
		measure{what: "From a save to the new run's first line, with 20 dependencies, " + variant.name, figure: took, unit: "ms"}.under(500)
	}
	return nil
}

// timeSaves returns the median of some saves of an entry, which has a place for the number of each.
func (b *bench) timeSaves(dir, entry string) (float64, error) {
	saves := 0
	save := func() error {
		saves++
		return os.WriteFile(filepath.Join(dir, "src/index.ts"), fmt.Appendf(nil, entry, saves), 0o644)
	}
	if err := save(); err != nil {
		return 0, err
	}
	ctx, cancel := context.WithTimeout(b.ctx, 5*time.Minute)
	cmd := exec.CommandContext(ctx, b.binary, "run", dir, "--watch")
	cmd.Env, cmd.Cancel = b.env(), func() error { return cmd.Process.Signal(os.Interrupt) }
	defer func() {
		cancel()
		_ = cmd.Wait() // It was interrupted.
	}()
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return 0, err
	}
	lines := bufio.NewScanner(stderr)
	await := func(start string) error {
		for lines.Scan() {
			if line := lines.Text(); strings.HasPrefix(line, start) {
				return nil
			} else if strings.HasPrefix(line, "error") || strings.HasPrefix(line, "Run failed") {
				return fmt.Errorf("trestle run --watch: %s", line)
			}
		}
		return fmt.Errorf("trestle run --watch ended before it said %q", start)
	}
	rest := func() error {
		defer time.Sleep(time.Second) // An author takes longer than that to type.
		return await("Waiting for a change")
	}
	times, err := medians(11, rest, func() error {
		if err := save(); err != nil {
			return err
		}
		return await(fmt.Sprint("| save ", saves))
	})
	if err != nil {
		return 0, err
	}
	return times[0], nil
}

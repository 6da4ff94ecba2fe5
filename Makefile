export CGO_ENABLED := 0
# gRPC's debug pages, which we never serve, run a template. That makes the linker keep every exported method: 15 MB.
export GOFLAGS := $(shell go env GOFLAGS) -tags=grpcnotrace
export PATH := $(PATH):$(CURDIR)/.tools/bin

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DELETE_ON_ERROR:
.NOTPARALLEL:
.PHONY: build release demo tools generate baseline prices lint manifests check test test-packages test-live fuzz bench chaos mesh

SERVERS := postgres redis-server vault weed docker-compose bwrap
SCREENS := chromium Xvfb openbox xterm
# These two drive the built binary. All other packages hold unit tests.
END_TO_END := ./e2e ./internal/testkit/mesh
UNIT = $(filter-out $(shell go list $(END_TO_END)),$(shell go list work))
# The linter has run vet already. More tests run at once than a small machine has cores, since many wait for a timer.
GO_TEST := go test -count=1 -vet=off -p 4 -parallel 4 -timeout 30m
# SQLite is C that has been translated. The race detector cannot see its memory, yet would make it several times slower.
# Its driver stays in: the linker might take the driver's copy of a generic function, such as sync.Map's, for everyone.
RACE_FLAGS := -gcflags=modernc.org/...lib...=-race=false -d=checkptr=0
SDK := sdk/typescript
DEMO := examples/fix-the-tests
LIVE_MODEL := .tools/live/model.gguf
PACKAGES := e2e/testdata/packages
PYTHON_SDK := sdk/python
PYTHON_CODE := $(PYTHON_SDK) e2e/testdata/clients examples/chart-report
PYTHON_BIN := $(CURDIR)/.tools/python/bin
PYTHON_TEST := cd $(PYTHON_SDK) && PYTHONPATH=src $(PYTHON_BIN)/python -m unittest discover --start-directory tests
VALIDATE := proto/buf/validate/validate.proto
GENERATED := gen $(SDK)/gen $(SDK)/src/client/gen $(PYTHON_SDK)/src/trestle/_gen
BASELINE := proto/baseline.binpb.gz
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
VERSION ?= $(shell git describe --tags --always --dirty)
DIST ?= dist
FUZZTIME ?= 20s
SEED ?= 1
RUNS ?= 1000
PROGRAMS ?= 120

build:
	go build -ldflags=-s -o bin/trestle ./cmd/trestle

release: $(SDK)/node_modules/.package-lock.json
	@tools/release.sh '$(DIST)' '$(VERSION)' $(PLATFORMS)

# Needs only Go and Node, and touches no server or data of the user's.
# The script's commands are the example's own, so they may run where there is no sandbox. A real model's need a yes.
demo: build
	@data=$$(mktemp -d); trap 'rm -rf "$$data"' EXIT; unset TRESTLE_URL TRESTLE_TOKEN; \
	export TRESTLE_DATA_DIR=$$data; \
	$(if $(TRESTLE_MODEL),,if grep -q 'sandbox.*none' <<<"$$(bin/trestle doctor 2>&1 || true)"; then export TRESTLE_SANDBOX=none; fi;) \
	bin/trestle run $(DEMO) $(if $(TRESTLE_MODEL),,--script $(DEMO)/model.script.jsonc)

tools: $(SDK)/node_modules/.package-lock.json
	@tools/install-python.sh
	@tools/install.sh buf golangci-lint grpcurl protoc $(SERVERS)
	@tools/install-system.sh $(SCREENS) gcc python3-venv

generate: $(SDK)/node_modules/.package-lock.json
	@tools/install-python.sh
	@tools/install.sh buf
	@text=$$(go run ./tools/validateproto); echo "$$text" > $(VALIDATE)
	buf format -w --exclude-path proto/buf
	buf generate

# A file and not a tag, as a checkout may have no history. Renew it at a release.
baseline:
	@tools/install.sh buf
	buf build proto --exclude-source-info --output $(BASELINE)

# Renews the built-in prices and context windows from the newest of two Python packages. Of LiteLLM it reads one data file.
prices:
	@env=$$(mktemp -d); trap 'rm -rf "$$env"' EXIT; python3 -m venv "$$env"; \
	"$$env/bin/pip" install --quiet genai-prices; \
	"$$env/bin/pip" install --quiet --no-deps --no-compile --only-binary :all: --target "$$env/litellm" litellm; \
	"$$env/bin/python" tools/prices.py "$$env/litellm" services/agentloop/internal/price/prices.jsonc

lint: $(SDK)/node_modules/.package-lock.json
	@tools/install-python.sh
	@tools/install.sh buf golangci-lint
	buf lint
	buf breaking proto --exclude-imports --against $(BASELINE) || { echo 'proto/ breaks released clients; see Compatibility in docs/api.md' >&2; exit 1; }
	buf format --diff --exit-code --exclude-path proto/buf
	@go run ./tools/validateproto | diff -u $(VALIDATE) - || { echo '$(VALIDATE) is out of date; run `make generate`' >&2; exit 1; }
	@fresh=$$(mktemp -d); trap 'rm -rf "$$fresh"' EXIT; buf generate --output "$$fresh"; \
	for dir in $(GENERATED); do diff -ru -x __pycache__ $$dir "$$fresh/$$dir" || { echo "$$dir/ is out of date; run \`make generate\`" >&2; exit 1; }; done
	golangci-lint run ./... ./tools/...
	cd deploy/check && GOWORK=off golangci-lint run
	cd $(SDK) && npm run lint && npm run typecheck
	$(PYTHON_BIN)/ruff check --config $(PYTHON_SDK)/pyproject.toml $(PYTHON_CODE)
	$(PYTHON_BIN)/ruff format --config $(PYTHON_SDK)/pyproject.toml --diff $(PYTHON_CODE)
	cd $(PYTHON_SDK) && $(PYTHON_BIN)/mypy

# A module outside the workspace, so that Kubernetes' dependencies move none of ours.
manifests: build
	cd deploy/check && GOWORK=off go test -count=1 .

# The tests start thousands of short Go processes, which would spend up to half their time collecting garbage.
check test: export GOGC := 400

check: tools lint
	cd $(SDK) && npm test
	$(PYTHON_TEST)
	@$(GO_TEST) $(UNIT)

# The race detector needs cgo, and would have each test binary sleep for a second at its end.
test: tools lint manifests $(PACKAGES)/quick/node_modules/.package-lock.json
	cd $(SDK) && npm test
	$(PYTHON_TEST)
	@CGO_ENABLED=1 GORACE=atexit_sleep_ms=0 $(GO_TEST) -race '$(RACE_FLAGS)' $(UNIT)
	TRESTLE_TEST_RACE='$(RACE_FLAGS)' $(GO_TEST) $(END_TO_END)

# Not in CI: it installs some 500 packages, and compiles SQLite here and again on the worker. ONLY is a pattern of cases.
test-packages: $(PACKAGES)/wide/node_modules/.package-lock.json $(PACKAGES)/compiled/node_modules/.package-lock.json
	go test -count=1 -tags packages -timeout 1h -run 'TestManyPackages/$(ONLY)' -v ./e2e

$(PACKAGES)/%/node_modules/.package-lock.json: $(PACKAGES)/%/package.json $(PACKAGES)/%/package-lock.json
	cd $(<D) && npm_config_build_from_source=true CFLAGS=-O0 CXXFLAGS=-O0 npm ci --no-audit --no-fund

# Not in CI: it needs Python and Hugging Face, and fetches about 500 MB.
test-live: $(LIVE_MODEL)
	@tools/install.sh llama-server
	LIVE_MODEL=$(CURDIR)/$(LIVE_MODEL) go test -count=1 -tags live -run TestLive -v ./e2e

$(LIVE_MODEL): tools/live/fetch_model.py tools/live/requirements.txt
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement tools/live/requirements.txt
	$(@D)/bin/python tools/live/fetch_model.py $@

# ONLY is a pattern of packages and targets.
fuzz:
	@tools/fuzz.sh '$(FUZZTIME)' '$(ONLY)'

# ONLY names one benchmark, or the beginning of several.
bench: build
	@tools/install.sh $(SERVERS)
	@tools/install-system.sh $(SCREENS)
	go run ./bench bin/trestle $(ONLY)

# SEED picks the runs, the faults and the generated programs. `make test` has a short form.
chaos:
	@tools/install.sh $(SERVERS)
	@tools/install-system.sh $(SCREENS)
	cd e2e && TRESTLE_TEST_SEED='$(SEED)' TRESTLE_TEST_RUNS='$(RUNS)' go test -count=1 -timeout 1h -run '^TestChaos$$' -v
	cd e2e && TRESTLE_TEST_SEED='$(SEED)' TRESTLE_TEST_RUNS='$(PROGRAMS)' go test -count=1 -timeout 1h -run '^TestGeneratedProgramsRunOnce$$' -v
	cd e2e && TRESTLE_TEST_KILLS=50 go test -count=1 -run '^TestAKillInASave' -v

mesh: build
	@tools/install.sh $(SERVERS)
	go build -o bin/mesh ./internal/testkit/mesh/cmd
	@exec bin/mesh bin/trestle

$(SDK)/node_modules/.package-lock.json: $(SDK)/package.json $(SDK)/package-lock.json
	cd $(SDK) && npm ci --no-audit --no-fund

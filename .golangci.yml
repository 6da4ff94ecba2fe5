version: "2"
run:
  timeout: 15m
  build-tags: [live]
linters:
  enable:
    - bodyclose
    - depguard
    - errorlint
    - misspell
    - nilerr
    - revive
    - rowserrcheck
    - unconvert
    - usetesting
  settings:
    misspell:
      ignore-rules: [cancelled, cancelling]
    depguard:
      rules:
        # Imports point down: app, then the services, the gateway and the worker, then workflow, llm and platform.
        platform:
          files: ["**/internal/platform/**"]
          deny:
            - &app {pkg: github.com/trestle-run/trestle/internal/app, desc: only the command may import the wiring}
            - &services {pkg: github.com/trestle-run/trestle/services, desc: call a service through its client in gen/}
            - &gateway {pkg: github.com/trestle-run/trestle/gateway, desc: only internal/app may import the gateway}
            - &worker {pkg: github.com/trestle-run/trestle/worker, desc: only internal/app may import the worker}
            - &workflow {pkg: github.com/trestle-run/trestle/internal/workflow, desc: internal/workflow is a higher layer}
            - {pkg: github.com/trestle-run/trestle/internal/llm, desc: internal/llm is a higher layer}
        llm:
          files: ["**/internal/llm/**"]
          deny: [*app, *services, *gateway, *worker, *workflow]
        workflow:
          files: ["**/internal/workflow/**", "**/internal/testkit/**"]
          deny: [*app, *services, *gateway, *worker]
        agentloop:
          files: ["**/services/agentloop/**"]
          list-mode: lax
          allow: [github.com/trestle-run/trestle/services/agentloop]
          deny: [*app, *services, *gateway, *worker]
        artifact:
          files: ["**/services/artifact/**"]
          list-mode: lax
          allow: [github.com/trestle-run/trestle/services/artifact]
          deny: [*app, *services, *gateway, *worker]
        auth:
          files: ["**/services/auth/**"]
          list-mode: lax
          allow: [github.com/trestle-run/trestle/services/auth]
          deny: [*app, *services, *gateway, *worker]
        computer:
          files: ["**/services/computer/**"]
          list-mode: lax
          allow: [github.com/trestle-run/trestle/services/computer]
          deny: [*app, *services, *gateway, *worker]
        runner:
          files: ["**/services/runner/**"]
          list-mode: lax
          allow: [github.com/trestle-run/trestle/services/runner]
          deny: [*app, *services, *gateway, *worker]
        gateway:
          files: ["**/gateway/**"]
          deny: [*app, *services, *worker]
        worker:
          files: ["**/worker/**"]
          deny: [*app, *services, *gateway]
        # Within the worker: attempt, program, flow, declarative, agent, toolcall, tools, and then the rest.
        worker-base:
          files:
            - "**/worker/internal/**"
            - "!**/worker/internal/{attempt,program,flow,declarative,agent,toolcall,tools}/**"
          deny:
            - &attempt {pkg: github.com/trestle-run/trestle/worker/internal/attempt, desc: a higher layer of the worker}
            - &program {pkg: github.com/trestle-run/trestle/worker/internal/program$, desc: a higher layer of the worker}
            - &flow {pkg: github.com/trestle-run/trestle/worker/internal/flow, desc: a higher layer of the worker}
            - &declarative {pkg: github.com/trestle-run/trestle/worker/internal/declarative, desc: a higher layer of the worker}
            - &agent {pkg: github.com/trestle-run/trestle/worker/internal/agent, desc: a higher layer of the worker}
            - &toolcall {pkg: github.com/trestle-run/trestle/worker/internal/toolcall, desc: a higher layer of the worker}
            - {pkg: github.com/trestle-run/trestle/worker/internal/tools, desc: a higher layer of the worker}
        worker-tools:
          files: ["**/worker/internal/tools/**"]
          deny: [*attempt, *program, *flow, *declarative, *agent, *toolcall]
        worker-toolcall:
          files: ["**/worker/internal/toolcall/**"]
          deny: [*attempt, *program, *flow, *declarative, *agent]
        worker-agent:
          files: ["**/worker/internal/agent/**"]
          deny: [*attempt, *program, *flow, *declarative]
        worker-declarative:
          files: ["**/worker/internal/declarative/**"]
          deny: [*attempt, *program, *flow]
        worker-flow:
          files: ["**/worker/internal/flow/**"]
          deny: [*attempt, *program]
        worker-program:
          files: ["**/worker/internal/program/**"]
          deny: [*attempt]
        testkit:
          files: ["!$test", "!**/internal/testkit/**", "!**/bench/**"]
          deny:
            - {pkg: github.com/trestle-run/trestle/internal/testkit, desc: only tests and benchmarks may import the test kit}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]

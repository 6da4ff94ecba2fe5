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
        # A service reaches another only through a generated client.
        agentloop:
          files: ["**/services/agentloop/**"]
          list-mode: lax
          allow: [github.com/trestle-run/trestle/services/agentloop]
          deny: &services
            - pkg: github.com/trestle-run/trestle/services
              desc: call another service through its client in gen/
        artifact:
          files: ["**/services/artifact/**"]
          list-mode: lax
          allow: [github.com/trestle-run/trestle/services/artifact]
          deny: *services
        auth:
          files: ["**/services/auth/**"]
          list-mode: lax
          allow: [github.com/trestle-run/trestle/services/auth]
          deny: *services
        computer:
          files: ["**/services/computer/**"]
          list-mode: lax
          allow: [github.com/trestle-run/trestle/services/computer]
          deny: *services
        runner:
          files: ["**/services/runner/**", "!**/services/runner/worker/**"]
          list-mode: lax
          allow:
            - github.com/trestle-run/trestle/services/runner$
            - github.com/trestle-run/trestle/services/runner/internal
          deny: *services
        worker:
          files: ["**/services/runner/worker/**"]
          list-mode: lax
          allow: [github.com/trestle-run/trestle/services/runner/worker]
          deny: *services
        # Only the wiring may see a service's Go API.
        shared:
          files:
            - "**/gateway/**"
            - "**/internal/**"
            - "!**/services/**"
            - "!**/internal/embedded/**"
            - "!**/internal/serve/**"
          list-mode: lax
          deny: *services
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]

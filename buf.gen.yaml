version: v2
clean: true
inputs:
  - directory: proto
    paths: [proto/trestle]
plugins:
  - local: [go, tool, protoc-gen-go]
    out: gen
    opt: paths=source_relative
  - local: [go, tool, protoc-gen-go-grpc]
    out: gen
    opt: paths=source_relative
  # Declarations only, for the host program and the dashboard: nothing here can run.
  - local: sdk/typescript/node_modules/.bin/protoc-gen-es
    out: sdk/typescript/gen
    opt: [target=dts, json_types=true, import_extension=js]
  # The clients get only the methods that they call, without the options that only the server reads.
  - local: sdk/typescript/node_modules/.bin/protoc-gen-es
    out: sdk/typescript/src/client/gen
    opt: [target=ts, import_extension=js]
    strategy: all
    types: &client_types
      - trestle.artifact.v1.ArtifactService.DownloadArtifact
      - trestle.artifact.v1.ArtifactService.GetArtifact
      - trestle.artifact.v1.ArtifactService.ListArtifacts
      - trestle.runner.v1.ClientService.CreateClientToken
      - trestle.runner.v1.GateService.AnswerGate
      - trestle.runner.v1.GateService.GetAnswer
      - trestle.runner.v1.GateService.ListGates
      - trestle.runner.v1.RunService.CancelRun
      - trestle.runner.v1.RunService.GetRun
      - trestle.runner.v1.RunService.ListRuns
      - trestle.runner.v1.RunService.StartRun
      - trestle.runner.v1.RunService.StreamEvents
      - trestle.runner.v1.SessionService.CreateSession
      - trestle.runner.v1.SessionService.DeleteSession
      - trestle.runner.v1.SessionService.GetSession
      - trestle.runner.v1.SessionService.ListSessions
      - trestle.runner.v1.SessionService.ListTurns
      - trestle.runner.v1.SessionService.SendMessage
      - trestle.runner.v1.SteerService.SteerRun
    exclude_types: &server_types
      - buf.validate.field
      - buf.validate.oneof
      - trestle.api.v1.access
      - trestle.runner.v1.Variant
  - local: .tools/python/bin/protoc-gen-py
    out: sdk/python/src/trestle/_gen
    strategy: all
    types: *client_types
    exclude_types: *server_types
  - local: .tools/python/bin/protoc-gen-connectrpc
    out: sdk/python/src/trestle/_gen
    strategy: all
    types: *client_types
    exclude_types: *server_types

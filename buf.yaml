version: v2
modules:
  - path: proto
# proto/buf is not ours: `make generate` prints it from the Go module that we link.
lint:
  use: [STANDARD, COMMENTS]
  ignore: [proto/buf]
breaking:
  use: [FILE]
  ignore: [proto/buf]
  # The baseline has no go_package, as buf then added it while generating.
  # TestProtoBuildsWithPlainProtoc holds each file's to the released value.
  except: [FILE_SAME_GO_PACKAGE]

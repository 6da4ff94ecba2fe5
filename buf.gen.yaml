version: v2
clean: true
inputs:
  - directory: proto
managed:
  enabled: true
  override:
    - file_option: go_package_prefix
      path: trestle
      value: github.com/trestle-run/trestle/gen
  disable:
    - path: buf/validate
    - file_option: java_package
    - file_option: java_outer_classname
    - file_option: java_multiple_files
    - file_option: csharp_namespace
    - file_option: objc_class_prefix
    - file_option: php_namespace
    - file_option: php_metadata_namespace
    - file_option: ruby_package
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

# `goreleaser release --snapshot --clean` builds the archives into dist/ and publishes nothing.
version: 2
project_name: handoff

before:
  hooks:
    - mkdir -p .tools/completions
    - sh -c "go run ./cmd/handoff completion bash > .tools/completions/handoff.bash"
    - sh -c "go run ./cmd/handoff completion zsh > .tools/completions/_handoff"
    - sh -c "go run ./cmd/handoff completion fish > .tools/completions/handoff.fish"

builds:
  - main: ./cmd/handoff
    env: [CGO_ENABLED=0]
    goos: [linux, darwin, windows]
    goarch: [amd64, arm64]
    flags: [-trimpath, -buildvcs=true]
    ldflags: ["-s -w -X main.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"

archives:
  - formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      - deploy
      - src: .tools/completions/*
        dst: completions
        strip_parent: true

checksum:
  name_template: checksums.txt

# CHANGELOG.md is the record of changes.
changelog:
  disable: true

release:
  draft: true

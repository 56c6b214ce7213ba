version: "2"

run:
  # Several checkouts and editors may lint at once.
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - gosec
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - nosprintfhostport
    - reassign
    - revive
    - rowserrcheck
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # A failed write to a terminal or a client leaves nobody to tell.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
        # These are deferred, and report nothing that Err or Commit does not.
        - (*database/sql.Rows).Close
        - (*database/sql.Tx).Rollback
        - (github.com/jackc/pgx/v5.Tx).Rollback
        - (io.ReadCloser).Close
    gosec:
      excludes:
        - G104 # errcheck does this.
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    paths:
      - node_modules
    rules:
      # Tests make up credentials, seed their randomness, and run programs on files of their own.
      - path: _test\.go$
        linters: [gosec]
        text: "^G(101|115|202|204|304|404|70[1-6]):"
      # A helper takes the test first.
      - path: _test\.go$
        linters: [revive]
        text: "^context-as-argument:"

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/handoff/handoff
  exclusions:
    paths:
      - node_modules

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

GOLANGCI_LINT_VERSION := v2.15.0
GOLANGCI_LINT := $(CURDIR)/.tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
WEB_MODULES := web/node_modules/.package-lock.json
BENCH_MODULES := bench/browser/node_modules/.package-lock.json

.PHONY: test test-go test-web test-chaos chaos soak fuzz vuln lint lint-go lint-web bench bench-go bench-browser
.NOTPARALLEL:

# SQLite is translated C with its own locks. Under the race detector it makes the relay's tests twice as slow.
# The builds without the detector share their compiled packages with the test of installing, which has no cgo.
test-go test-web test-chaos lint-go: export GOFLAGS := $(shell go env GOFLAGS) -gcflags=modernc.org/sqlite/lib=-race=false
test-web test-chaos lint-go: export CGO_ENABLED := 0

test: test-go test-web test-chaos

# The tests start and stop their own servers. Results are not cached, since Go cannot see a server change.
test-go:
	@scripts/install-tools gcc postgresql pgbouncer mariadb-server nats-server rabbitmq-server redis-server kcat
	HANDOFF_TEST_STRICT=1 go test -race -vet=off -count=1 -parallel=3 -timeout=15m ./...

test-web: $(WEB_MODULES)
	@scripts/install-tools chromium
	cd web && npm run build && HANDOFF_TEST_STRICT=1 npm test

# Without -race, since the test binary is also the processes that are struck.
CHAOS := HANDOFF_TEST_STRICT=1 go test ./internal/chaos -count=1

test-chaos: $(WEB_MODULES)
	@scripts/install-tools postgresql nats-server redis-server chromium
	$(CHAOS) -parallel=3 -chains=postgres/nats -writes=2000 -rate=300 -lease=1s -faults=10 -only='^kill|^freeze relay|^lose replies of API'

chaos: $(WEB_MODULES)
	@scripts/install-tools postgresql mariadb-server nats-server rabbitmq-server redis-server chromium
	$(CHAOS) -v -timeout=0 -parallel=3 -chains=all -faults=260 $(ARGS)

soak:
	@scripts/install-tools postgresql mariadb-server nats-server
	$(CHAOS) -v -timeout=0 -run=TestSoak -soak=20m $(ARGS)

fuzz:
	scripts/fuzz $(ARGS)

vuln:
	go run golang.org/x/vuln/cmd/govulncheck@v1.10.0 ./...

lint: lint-go lint-web

lint-go: $(GOLANGCI_LINT)
	go vet ./...
	$(GOLANGCI_LINT) run
	cd bench && go vet ./... && $(GOLANGCI_LINT) run

lint-web: $(WEB_MODULES)
	cd web && npm run lint && npm run typecheck

bench: bench-go bench-browser

bench-go:
	@scripts/install-tools postgresql mariadb-server nats-server rabbitmq-server redis-server
	cd bench && go run . $(ARGS)

bench-browser: $(WEB_MODULES) $(BENCH_MODULES)
	@scripts/install-tools chromium
	cd bench/browser && npm run --silent bench

$(BENCH_MODULES): bench/browser/package.json bench/browser/package-lock.json | $(WEB_MODULES)
	cd bench/browser && npm ci --no-audit --no-fund

$(GOLANGCI_LINT):
	GOBIN=$(@D) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(WEB_MODULES): web/package.json web/package-lock.json
	@scripts/install-tools node npm
	@node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' || \
		{ echo "web/ needs Node.js 20 or later, not $$(node -v). Install it, or run: make test-go" >&2; exit 1; }
	cd web && npm ci --no-audit --no-fund

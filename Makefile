GOLANGCI_LINT_VERSION := v2.12.2
GOLANGCI_LINT := $(shell go env GOPATH)/bin/golangci-lint-$(GOLANGCI_LINT_VERSION)
APIDIFF_VERSION := v0.0.0-20261121134650-e1094eeca1b5
APIDIFF := $(shell go env GOPATH)/bin/apidiff-$(APIDIFF_VERSION)
PLATFORMS ?= $(shell go env GOOS)/$(shell go env GOARCH)
FUZZTIME ?= 1m

# The tests' SQLite compiles five times faster unoptimised.
export CGO_CFLAGS := -O0
# The compiler is faster with fewer collections. The tests themselves get the default.
test lint lint-changed api-diff: export GOGC := 400
TEST_FLAGS := -race -vet=off -count=1 -exec 'env -u GOGC'

.PHONY: check test-short lint-changed test soak compare servers debezium lint api-diff fuzz bench build dist

# Each test binary starts the private servers that it needs, and stops them.
# Kafka runs too briefly to repay its optimising compiler. More packages at once starve the servers.
test: export JAVA_TOOL_OPTIONS := -XX:TieredStopAtLevel=1
test: servers
	go test $(TEST_FLAGS) -p 2 -parallel 6 -timeout 25m ./...
	go -C examples/nats test $(TEST_FLAGS) ./...
	go -C bench test $(TEST_FLAGS) ./...

check:
	@$(MAKE) --no-print-directory --keep-going --jobs 2 test-short lint-changed

# There is no -count=1, so Go's test cache answers for the packages that a change does not reach.
# The tests mostly wait, so several packages run at once.
test-short: servers
	go test -short -vet=off -p 5 -parallel 6 -timeout 5m ./...

# Each part can be run by itself. They must not run at once, since they would starve one another.
SOAK_PARTS := soak-effects soak-deliveries soak-clusters soak-suites soak-databases soak-processes
.PHONY: $(SOAK_PARTS)
soak:
	@$(MAKE) --no-print-directory --keep-going --jobs 1 $(SOAK_PARTS)

soak-effects: servers
	go test -count=1 -timeout 3h -v -tags soak -run Soak ./conformance -effects

soak-deliveries: servers
	go test -count=1 -timeout 3h -v -tags soak -run Soak ./conformance

soak-clusters: servers
	go test -count=1 -timeout 1h -v -tags soak -run Clusters ./conformance
	go test -race -count=1 -timeout 30m -tags soak -run EveryScenarioOnReplicatedRedis ./conformance

soak-suites: servers
	go test -race -count=1 -timeout 45m -tags soak -run 'Suite|OnTheWAL' ./conformance -brokers rabbitmq-classic,rabbitmq-topic -wal-brokers redis,kafka,rabbitmq-quorum,rabbitmq-classic
	go test -race -count=1 -timeout 20m -tags soak ./internal/harness/scenario

soak-databases: servers
	go test -count=1 -timeout 2h -v -tags soak -run 'Soak|EveryScenario' ./internal/testing/sqlstores

soak-processes: debezium
	go test -count=1 -timeout 30m -tags soak -run Debezium ./internal/testing/e2e
	go test -count=1 -timeout 30m -run Interleaving ./forwarder -seeds 2000
	go test -count=1 -timeout 30m -run 'Backlog|OpenWriter' ./forwarder -backlog 2000000
	go test -race -count=1 -timeout 30m -run 'RelayProcesses|APoisonEvent|ACutOver|RollingUpgrade' ./internal/testing/e2e -events 100000 -every-broker

compare: servers
	@mkdir -p bin
	go run ./internal/testing/localcompare --json-file bin/compare.json --html-file bin/compare.html $(ARGS)

servers:
	@scripts/install-servers.sh

debezium:
	@scripts/install-servers.sh debezium

# The linter's cache holds absolute paths, yet matches any copy of the code. It would
# look for the nolint comments in a checkout that has since been moved or deleted.
lint lint-changed: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache$(CURDIR)
lint lint-changed: export GOMEMLIMIT := 3GiB
lint: $(GOLANGCI_LINT)
	go vet ./...
	$(GOLANGCI_LINT) run ./...
	cd examples/nats && go vet ./... && $(GOLANGCI_LINT) run ./...
	cd bench && go vet ./... && $(GOLANGCI_LINT) run ./...

lint-changed: $(GOLANGCI_LINT)
	@scripts/lint-changed.sh $(GOLANGCI_LINT) $(BASE)

api-diff: $(APIDIFF)
	@scripts/api-diff.sh $(APIDIFF) $(or $(BASE),$(shell cat .ci/api-base))

fuzz: servers
	@grep -ro --include='*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test "$$(dirname "$$file")" -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) || exit; \
	done

bench: debezium
	@mkdir -p bin
	go -C bench test -run '^$$' -bench '$(or $(BENCH),.)' -benchtime 1x -timeout 4h -results $(CURDIR)/bin $(ARGS)

build:
	go build -o bin/outbox ./cmd/outbox

# Static binaries. For several: make dist PLATFORMS='linux/amd64 linux/arm64 darwin/arm64'
dist:
	for platform in $(PLATFORMS); do \
		export GOOS=$${platform%/*} GOARCH=$${platform#*/}; \
		CGO_ENABLED=0 go build -trimpath -ldflags=-s -o dist/outbox-$$GOOS-$$GOARCH ./cmd/outbox || exit; \
	done

$(APIDIFF):
	GOBIN=$(CURDIR)/bin go install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)
	mkdir -p $(@D) && mv bin/apidiff $@

# Building it takes two minutes, so conda-forge's comes first.
$(GOLANGCI_LINT):
ifneq ($(shell command -v micromamba),)
	micromamba create -y -q -p $@.env --override-channels -c conda-forge golangci-lint=$(GOLANGCI_LINT_VERSION:v%=%)
	ln -sf $@.env/bin/golangci-lint $@
else
	GOBIN=$(CURDIR)/bin go install -race=false github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)
	mkdir -p $(@D) && mv bin/golangci-lint $@
endif

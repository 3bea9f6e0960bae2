# Programs and build output live outside the checkout, so a fresh clone finds them again.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/muster
export CARGO_TARGET_DIR ?= $(CACHE)/target
export PATH := $(PATH):$(CACHE)/bin

# A test mostly waits on its sandbox, so two share a core. More would starve the agents into missing heartbeats.
export RUST_TEST_THREADS ?= $(shell cores=$$(nproc); echo $$((cores < 6 ? cores * 2 : 12)))

SEEDS ?= 2000
FROM ?= 0
SANDBOX := $(CARGO_TARGET_DIR)/debug/sandbox
SCRIPTS = .ci/run $(wildcard scripts/*) $(shell find functions shared tests -name '*.sh')
PYTHON = $(shell find functions shared tests -name '*.py')
TEMPLATES = $(wildcard infra/cloudformation/*.yaml) $(shell find tests -name '*.yaml')

.PHONY: help demo sandbox test test-hosts simulate breaks bench dist lint build agents
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

demo: agents build ## Scale a real cluster out and in under load, and count the failed requests
	@"$(SANDBOX)" demo

sandbox: agents build ## Keep a cluster running, for `cargo lambda invoke` to drive
	@"$(SANDBOX)" serve

test: lint simulate agents build ## Lint, and run every test
	@scripts/install ministack
	cargo test --workspace --locked --no-fail-fast

test-hosts: agents build ## As root, boot hosts with systemd and run the built-in bootstrap on them
	@scripts/install coredns
	cargo test --workspace --locked --test scenarios --no-run
	scripts/test-hosts cargo test --workspace --frozen --test scenarios hosts:: -- --ignored

simulate: ## Play SEEDS seeds of the simulation, starting with FROM
	@cargo run --quiet --locked --profile simulation --package muster-simulation -- $(SEEDS) $(FROM)

breaks: ## Break each promise in a copy of the code, and see the simulation catch it
	@scripts/break-promises $(SEEDS)

bench: ## Measure Muster beside its rivals: all, or the PARTS named
	@scripts/bench $(PARTS)

dist: ## Build a release into dist/, for `muster deploy`
	@scripts/dist

lint: ## Run rustfmt, ShellCheck, cfn-lint, checkov, Ruff, mypy and Clippy
	@scripts/install shellcheck cfn-lint checkov ruff mypy
	cargo fmt --all --check
	shellcheck $(SCRIPTS)
	cfn-lint $(TEMPLATES)
	checkov --directory infra/cloudformation --framework cloudformation --skip-download --quiet --compact
	ruff check --no-cache $(PYTHON) && ruff format --no-cache --check $(PYTHON)
	mypy --strict --cache-dir /dev/null $(filter-out tests/%,$(PYTHON))
	for break in tests/simulation/breaks/*.patch; do patch --quiet --dry-run --strip 1 <"$$break" || exit; done
	cargo clippy --workspace --all-targets --locked -- -D warnings

# Always the whole workspace: a part of it has other features, and would compile the AWS SDKs again.
build: ## Build the binaries, which the sandbox runs as they are
	cargo build --workspace --locked

agents: ## Install Nomad and Consul, unless they are on the PATH
	@scripts/install nomad consul

# Programs and build output live outside the checkout, so a fresh clone finds them again.
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/muster
export CARGO_TARGET_DIR ?= $(CACHE)/target
export PATH := $(PATH):$(CACHE)/bin

# A test mostly waits on its sandbox, so two share a core. More would starve the agents into missing heartbeats.
export RUST_TEST_THREADS ?= $(shell cores=$$(nproc); echo $$((cores < 6 ? cores * 2 : 12)))

SEEDS ?= 2000
FROM ?= 0
SANDBOX := $(CARGO_TARGET_DIR)/debug/sandbox
INSTALLED := $(CACHE)/installed
SCRIPTS = .ci/run infra/smoke/run $(wildcard scripts/*) $(shell find functions infra shared tests -name '*.sh')
PYTHON = $(shell find functions infra shared tests -name '*.py')
TEMPLATES = $(wildcard infra/cloudformation/*.yaml) $(shell find tests -name '*.yaml')

.PHONY: help demo sandbox test test-hosts test-dist simulate breaks bench dist lint build agents
.NOTPARALLEL:

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-10s %s\n", $$1, $$2 }' Makefile

demo: agents build ## Scale a real cluster out and in under load, and count the failed requests
	@"$(SANDBOX)" demo

sandbox: agents build ## Keep a cluster running, for `cargo lambda invoke` to drive
	@"$(SANDBOX)" serve

test: lint simulate agents build ## Lint, and run every test
	@scripts/install ministack terraform-provider-aws etcd kube-apiserver kube-controller-manager kube-scheduler
	cargo test --workspace --locked --no-fail-fast

test-hosts: agents build ## As root, boot hosts with systemd and run the built-in bootstrap and a swarm on them
	@scripts/install coredns
	cargo test --workspace --locked --test scenarios --no-run
	scripts/test-hosts cargo test --workspace --frozen --test scenarios hosts:: -- --ignored

test-dist: dist build ## Test the release, and the command as `cargo install` builds it from the last commit
	@scripts/install ministack
	cargo install --locked --git "file://$(CURDIR)" muster-cli --root "$(INSTALLED)" --target-dir "$(INSTALLED)/target"
	MUSTER_INSTALLED="$(INSTALLED)/bin/muster" cargo test --workspace --locked --test scenarios release:: -- --ignored

simulate: ## Play SEEDS seeds of the simulation, starting with FROM
	@cargo run --quiet --locked --profile simulation --package muster-simulation -- $(SEEDS) $(FROM)

breaks: ## Break each promise in a copy of the code, and see the simulation catch it
	@scripts/break-promises $(SEEDS)

bench: ## Measure Muster beside its rivals: all, or the PARTS named
	@scripts/bench $(PARTS)

dist: ## Build a release into dist/, for `muster deploy`
	@scripts/dist

lint: ## Run every formatter's check and every linter
	@scripts/install shellcheck cfn-lint checkov ruff mypy actionlint cargo-deny tofu
	cargo fmt --all --check
	shellcheck $(SCRIPTS)
	cfn-lint $(TEMPLATES)
	tofu fmt -check -diff -recursive infra/terraform
	checkov --directory infra --framework cloudformation terraform --skip-download --quiet --compact
	ruff check --no-cache $(PYTHON) && ruff format --no-cache --check $(PYTHON)
	mypy --strict --cache-dir /dev/null $(filter-out tests/%,$(PYTHON))
	for break in tests/simulation/breaks/*.patch; do patch --quiet --dry-run --strip 1 <"$$break" || exit; done
	actionlint .github/workflows/*.yml
	cargo deny --locked check licenses bans sources
	cargo clippy --workspace --all-targets --locked -- -D warnings

# Always the whole workspace: a part of it has other features, and would compile the AWS SDKs again.
build: ## Build the binaries, which the sandbox runs as they are
	cargo build --workspace --locked

agents: ## Install Nomad and Consul, unless they are on the PATH
	@scripts/install nomad consul

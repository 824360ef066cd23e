# `make demo` and `make test` set up what they need. They ask only for Rust, Python and make.

TARGET := $(or $(CARGO_TARGET_DIR),target)
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/spillway
# A Python environment is named after its pins, so that changing them makes a new one.
venv = $(CACHE)/$(1)-$(firstword $(shell cksum $(2)))
LINTERS := $(call venv,linters,.ci/requirements.txt)
CARGO_LAMBDA := $(call venv,dist,shared/cli/src/support/cargo-lambda.txt)
CLIENTS := $(call venv,clients,tests/tests/clients/requirements.txt)
JUPYTER := $(call venv,jupyter,tests/tests/services/requirements.txt)
# From conda-forge. The curls are those of RHEL 9 and Ubuntu 22.04.
TOFU := $(CACHE)/tofu
OLD_CURLS := $(CACHE)/curl-7.76.1 $(CACHE)/curl-7.81.0
SLURM := $(CACHE)/slurm
PEERS := $(call venv,peers,tests/benches/stack/requirements.txt)
RESIDENT := $(call venv,resident,examples/resident/requirements.txt)
AWS_CHECKS := TOOLS="$(CACHE)" $(LINTERS)/bin/pytest --quiet -p no:cacheprovider
NODE_TOOLS := node_modules/.package-lock.json
WITH_CLIENTS := PATH="$(CLIENTS)/bin:$(CURDIR)/node_modules/.bin:$$PATH"
PAGE_TYPES := node_modules/.bin/openapi-typescript schemas/openapi.json --output shared/ui/page/types.d.ts \
	--root-types --root-types-no-schema-prefix
# Add arm64 after `rustup target add aarch64-unknown-linux-gnu`.
ARCHITECTURES ?= $(subst aarch64,arm64,$(shell uname -m))
tracked = $(shell git ls-files --cached --others --exclude-standard $(1))

.PHONY: build programs demo test bench dist lint lint-rust lint-python lint-shell lint-infra lint-imports
.PHONY: soak safeguards bench-scale bench-traffic bench-policy test-clients test-cluster test-jupyter test-privileged test-terraform bench-ui lint-web schemas

build:
	cargo build --workspace --locked

# The EC2 SDK needs 9 GB to compile, so `lifecycle` is built only where it has been before. Its stand-in runs otherwise.
programs: PROGRAMS = spillway spillway-agent intake scaler metrics notifier grants api payments local-lifecycle
programs:
	cargo build --workspace --locked $(addprefix --bin ,$(PROGRAMS) $(notdir $(wildcard $(TARGET)/debug/lifecycle)))

demo: programs
	$(TARGET)/debug/spillway demo

test: $(LINTERS)/ready
	cargo build --workspace --locked --all-targets
	$(AWS_CHECKS) tests/aws/test_calls.py
	cargo test --workspace --locked

# The agent's tests that need root, Podman or a cgroup. It lists those that this machine does not allow.
test-privileged:
	.ci/test-privileged.sh

test-terraform: build $(LINTERS)/ready $(TOFU)/ready
	$(AWS_CHECKS) tests/aws/test_terraform.py

# Its tests mostly wait, so all run at once. It also needs apt-get, openssl and Python 3.11 or later.
test-cluster: build $(SLURM)/ready
	SLURM_ROOT="$(SLURM)" cargo test --workspace --locked --test cluster -- --test-threads 8

# The examples, the schemas and the page of `spillway ui`. It also needs Node.js 20 or later, Chromium and jq.
test-clients: build $(CLIENTS)/ready $(NODE_TOOLS)
	$(WITH_CLIENTS) cargo test --workspace --locked --test clients

# A real JupyterLab as a service.
test-jupyter: build $(JUPYTER)/ready
	PATH="$(JUPYTER)/bin:$$PATH" cargo test --workspace --locked --test services --test manual -- --ignored

# Run it after a change to the config's types, to an event or to a view.
schemas: $(NODE_TOOLS)
	REWRITE_SCHEMAS=1 cargo test --locked -p spillway-control --test schemas
	$(PAGE_TYPES)

SEEDS ?= 100000
soak:
	cargo run --locked --profile soak -p spillway-sim --bin soak -- $(SEEDS)
	cargo run --locked --profile soak -p spillway-sim --bin soak -- 20 --large

safeguards:
	python3 shared/sim/safeguards.py

bench-scale:
	cargo bench --locked --profile soak -p spillway-sim --bench scale

bench-traffic:
	cargo bench --locked --profile soak -p spillway-sim --bench traffic

# TRACES names the files. PARTS may be any of those below.
TRACES ?= examples/trace.csv
PARTS ?= waste halves notices speed tenfold
bench-policy:
	cargo bench --locked -p spillway-replay --bench policy -- $(PARTS) $(abspath $(TRACES))

bench-ui: $(NODE_TOOLS)
	$(WITH_CLIENTS) cargo bench --workspace --locked --profile dev --bench ui

# FIGURES may be any of: latency run burst peers noops cluster reads cost agent resident files files-memory functions mix.
# `functions` needs `make dist`, and `mix` the last release's programs in the folder LAST_RELEASE.
FIGURES ?= latency
bench: build $(if $(filter files files=%,$(FIGURES)),$(CLIENTS)/ready) $(if $(filter resident%,$(FIGURES)),$(RESIDENT)/ready) \
	$(if $(filter peers% cluster%,$(FIGURES)),$(PEERS)/ready) $(if $(filter cluster%,$(FIGURES)),$(SLURM)/ready)
	PATH="$(PEERS)/bin:$(CLIENTS)/bin:$$PATH" SLURM_ROOT="$(SLURM)" RESIDENT_PYTHON="$(RESIDENT)/bin/python3" \
	  cargo bench --workspace --locked --profile dev --bench stack -- $(FIGURES)

dist: $(CARGO_LAMBDA)/ready
	PATH="$(CARGO_LAMBDA)/bin:$$PATH" DO_NOT_TRACK=1 .ci/dist.sh $(ARCHITECTURES)

lint: lint-imports lint-web lint-python lint-shell lint-infra lint-rust

lint-rust:
	cargo fmt --all --check
	cargo clippy --workspace --locked --all-targets -- -D warnings
	cargo clippy --workspace --locked --test clients --test cluster -- -D warnings

lint-imports: $(LINTERS)/ready
	$(LINTERS)/bin/pytest --quiet -p no:cacheprovider .ci/test_import_circles.py
	python3 .ci/import_circles.py

lint-web: $(NODE_TOOLS)
	$(PAGE_TYPES) --check || { echo "run \`make schemas\`" >&2; exit 1; }
	node_modules/.bin/biome ci --error-on-warnings
	node_modules/.bin/tsc

lint-python: $(LINTERS)/ready
	python3 shared/sim/safeguards.py --check
	$(LINTERS)/bin/pytest --quiet -p no:cacheprovider .ci/test_doc_links.py
	python3 .ci/doc_links.py
	$(LINTERS)/bin/ruff check --no-cache .
	$(LINTERS)/bin/ruff format --no-cache --check $(call tracked,'*.py')
	@# One file at a time, because the scripts stand alone and some share a name.
	for file in $(call tracked,'*.py' ':!clients'); do \
	  $(LINTERS)/bin/mypy --strict --ignore-missing-imports --cache-dir $(TARGET)/mypy $$file || exit; \
	done

lint-shell: $(LINTERS)/ready
	$(LINTERS)/bin/shellcheck .ci/run $(call tracked,'*.sh' '*.sbatch')

lint-infra: $(LINTERS)/ready $(TOFU)/ready $(OLD_CURLS:=/ready)
	$(LINTERS)/bin/cfn-lint --regions ALL_REGIONS --template infra/*.yaml examples/on-prem/worker.yaml
	$(AWS_CHECKS) tests/aws/test_templates.py tests/aws/test_policies.py tests/aws/test_user_data.py
	.ci/check-terraform.sh $(TOFU)

conda = @command -v micromamba >/dev/null || { echo 'install micromamba, to fetch $(1) with' >&2; exit 1; }; \
	rm -rf "$(@D)" && micromamba create --yes --quiet --prefix "$(@D)" --channel conda-forge $(1)

$(CACHE)/curl-%/ready:
	$(call conda,curl=$*)
	touch $@

$(TOFU)/ready:
	$(call conda,opentofu=1.11 terraform-provider-aws=6.46)
	@# The package files the provider under Terraform's registry, and OpenTofu looks under its own.
	cp -al $(@D)/plugins/registry.terraform.io $(@D)/plugins/registry.opentofu.org
	touch $@

$(SLURM)/ready: .ci/unpack-slurm.sh
	.ci/unpack-slurm.sh "$(@D)"
	touch $@

$(NODE_TOOLS): package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund

$(CLIENTS)/ready: PINS = tests/tests/clients/requirements.txt
$(JUPYTER)/ready: PINS = tests/tests/services/requirements.txt
$(PEERS)/ready: PINS = tests/benches/stack/requirements.txt
$(RESIDENT)/ready: PINS = examples/resident/requirements.txt
$(LINTERS)/ready: PINS = .ci/requirements.txt
$(CARGO_LAMBDA)/ready: PINS = shared/cli/src/support/cargo-lambda.txt
$(LINTERS)/ready $(CARGO_LAMBDA)/ready $(CLIENTS)/ready $(JUPYTER)/ready $(PEERS)/ready $(RESIDENT)/ready:
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --requirement $(PINS)
	touch $@

include clients/clients.mk

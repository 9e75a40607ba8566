# Each target is a thin call of pgweir-bench or cargo. ARGS passes flags: make starve ARGS="--workers 30"

# These mostly sleep, so they do without the minutes that an optimised build takes, unless PROFILE=release asks for one.
SLEEPERS = wait starve leak stale hold locks storm diagnose
TIMED = size lab soak
PROFILE = debug

.PHONY: help $(SLEEPERS) $(TIMED) mystery serve workshop wire faults compare test test-all lint postgres

help:
	@echo 'make workshop  write a pool of your own, step by step, against tests; with ARGS=--wire, a connection'
	@echo 'make wire      real traffic as bytes, with each message explained; ARGS takes your own SQL'
	@echo 'make wait      how long callers wait as the pool gets busier'
	@echo 'make starve    slow queries take the pool, then the web tier; fail fast'
	@echo 'make leak      an error path keeps its connection; tie the release to a scope'
	@echo 'make size      find the smallest pool that reaches peak throughput'
	@echo 'make stale     the server drops idle connections; recycle and validate them'
	@echo 'make hold      a handler holds its connection across other work; release it first'
	@echo 'make locks     a migration waits behind an idle transaction; lock_timeout, and commit first'
	@echo 'make storm     a burst ends, and retries keep the service down; serve fresh waiters first'
	@echo 'make lab       the scenarios above in one report'
	@echo 'make mystery   one hidden fault, for you to diagnose from the instruments'
	@echo 'make serve     the server and a database, with requests to try'
	@echo 'make diagnose  score the diagnosis on loads whose cause is known'
	@echo 'make faults    the fault matrix, beside other pools'
	@echo 'make soak      a long run under random faults'
	@echo 'make compare   speed, beside other pools'
	@echo 'make test      the test suite; needs only Rust and PostgreSQL'
	@echo 'make test-all  with the tests that need Chromium, Prometheus, PgBouncer, pgvector and the other pools and libraries'
	@echo 'make lint      rustfmt and clippy'
	@echo
	@echo 'Results go to target/lab/NAME/. ARGS passes flags: make starve ARGS=--help'
	@echo 'PROFILE=release gives an optimised build to the targets that do without one.'

# Cargo compiles a dependency again for each set of features. So that the lab and the workshop share one set, both are
# named, and only one program is built. An optimised bench is built alone, as the workshop gives tokio a slower clock.
TOGETHER = -p pgweir-bench -p pgweir-workshop
BENCH = $(if $(filter release,$(PROFILE)),-p pgweir-bench,$(TOGETHER))
PROGRAMS = $(or $(CARGO_TARGET_DIR),target)/$(PROFILE)

# Builds a program with the cargo flags given, and installs PostgreSQL if it finds none and needs one.
prepare = cargo build --locked $(if $(filter release,$(PROFILE)),--release) --bin $(1) $(2) \
	$(if $(findstring --database-url,$(ARGS)),,&& sh bench/ensure-postgres.sh $(PROGRAMS)/$(1))

$(TIMED) faults compare: PROFILE = release

$(SLEEPERS) $(TIMED) faults compare:
	@$(call prepare,pgweir-bench,$(BENCH) $(if $(filter faults compare,$@),--features peers))
	@$(PROGRAMS)/pgweir-bench $@ --out target/lab/$@ $(ARGS)

mystery serve:
	@$(call prepare,pgweir-bench,$(BENCH))
	@$(PROGRAMS)/pgweir-bench $@ $(ARGS)

workshop:
	@$(call prepare,workshop,$(TOGETHER) $(if $(findstring --lab,$(ARGS)),--features pgweir-workshop/lab))
	@$(PROGRAMS)/workshop $(ARGS)

# The SQL goes by way of the environment, so that neither make nor the shell reads its $$, quotes or semicolons.
unexport ARGS
wire: export WIRE_SQL := $(value ARGS)
wire: override ARGS =
wire:
	@$(call prepare,workshop,$(TOGETHER) --bin wire)
	@$(PROGRAMS)/wire "$$WIRE_SQL"

# The packages under pool/adapters bring diesel, actix-web and more, so only test-all builds them.
ADAPTERS = 'pgweir-clorinde*' pgweir-diesel pgweir-shop pgweir-timing 'shop-queries*'

test: postgres
	cargo test --workspace $(addprefix --exclude ,$(ADAPTERS)) --locked $(ARGS)

test-all: postgres
	cargo test --workspace --locked --all-features $(ARGS)

lint:
	cargo fmt --all --check
	cargo clippy --workspace --locked --all-targets --all-features -- -D warnings

postgres:
	@$(call prepare,workshop,$(TOGETHER))

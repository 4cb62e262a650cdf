# Every target sets up what it needs, in .venv and in ~/.cache/openane.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=worksteal

# `make sim` alone installs only what it needs. Any other target installs everything.
ifeq ($(filter-out sim,$(MAKECMDGOALS)),)
EXTRAS := benches,onnx
READY := .venv/.ready-for-sim
else
EXTRAS := dev,fpga
READY := .venv/.ready
endif

.PHONY: sim test lint regress formal mutate coverage bench what-if synth docs setup prerequisites clean

sim: setup  ## TB=name runs one bench; WAVES=1 traces it; SIM=icarus has four states
	@$(BIN)/python -m tb.summary $(if $(TB),--only '$(TB)') $(if $(filter-out 0,$(WAVES)),--waves) \
		$(SIM:%=--sim %)

test: lint
	$(PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

regress: setup  ## SEED=n draws other random and corrupted programs
	OPENANE_SEED=$(SEED) $(PYTEST) -m regress

formal: setup
	$(PYTEST) -m 'regress or not regress' --verbose tb/formal

mutate: setup  ## ONLY=names plants some faults, by name, file or folder
	@$(BIN)/python -m tb.mutation $(ONLY)

coverage: setup
	@$(BIN)/python -m tb.coverage

bench: setup
	@status=0; for benchmark in $(wildcard bench/bench_*.py); do \
		$(BIN)/python -m bench.$$(basename $$benchmark .py) || status=1; done; exit $$status

what-if: setup
	$(BIN)/python -m bench.what_if

synth: setup  ## BLOCK=name, TARGET=ecp5|ice40|xilinx, CONFIG=name|file
	$(BIN)/openane synth $(BLOCK:%=--block %) $(TARGET:%=--target %) $(CONFIG:%=--config %)

docs: setup
	$(BIN)/python -m ane_arch.reference > docs/registers.md
	$(BIN)/python -m docs.generate

setup: prerequisites $(READY)

$(READY): pyproject.toml | prerequisites
	@echo "Installing Python packages into .venv, with the extras $(EXTRAS)" >&2
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --disable-pip-version-check --editable '.[$(EXTRAS)]' >&2
	@touch $@ .venv/.ready-for-sim

prerequisites:
	@need() { command -v "$$1" >/dev/null || { echo "$$1 is not on PATH; $$2 is needed" >&2; exit 2; }; }; \
	need $(PYTHON) "Python 3.11 or newer"; need perl "Perl 5"; \
	eval set -- "$${CXX:-g++}"; need "$$1" "g++ 10 or newer, or clang++ as CXX,"
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"$(PYTHON) is Python %d.%d; 3.11 or newer is needed (make PYTHON=...)" % sys.version_info[:2])'
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || \
		{ echo "$(PYTHON) cannot make environments; its venv package is needed" >&2; exit 2; }

clean:
	rm -rf .venv build .hypothesis .mypy_cache .pytest_cache .ruff_cache

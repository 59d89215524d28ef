PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
FOLDERS := common recipes manifests pipeline training cli
PIP_INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
# One thread for each worker, since more only wait for each other. Tests start many Pythons, which bytecode speeds up.
TEST_WORKERS ?= 2
PYTEST := env -u PYTHONDONTWRITEBYTECODE OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal --durations 20

.PHONY: reference install demo test test-slow test-all test-installs lint benchmark

install: $(INSTALLED)

# Enough for the demo, which needs no C compiler.
$(INSTALLED)-demo: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "noisemill needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) --editable ".[demo]"
	touch $@

$(INSTALLED): $(INSTALLED)-demo
	$(PIP_INSTALL) --editable ".[dev]"
	@# The tests' reference vocoder, without the dependencies that only its training needs.
	$(PIP_INSTALL) --no-deps bigvgan
	touch $@

demo: $(INSTALLED)-demo
	$(BIN)/noisemill demo

test: $(INSTALLED)
	$(PYTEST) -m "not slow"

test-slow: $(INSTALLED)
	$(PYTEST) -m slow

# Quicker than the two above in turn, which would each make the datasets and runs that tests share.
test-all: $(INSTALLED)
	$(PYTEST)

test-installs:
	PYTHON=$(PYTHON) .ci/installs

# mypy and lint-imports cannot follow the package-dir mapping, so they get the package as links.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .typecheck/noisemill
	for folder in $(FOLDERS); do ln -sfn ../../$$folder .typecheck/noisemill/$$folder; done
	cd .typecheck && ../$(BIN)/lint-imports ../pyproject.toml --no-cache --no-logo
	MYPYPATH=.typecheck $(BIN)/mypy -p noisemill
	cd benchmarks && MYPYPATH=../.typecheck ../$(BIN)/mypy --config-file ../pyproject.toml .

# One at a time, on an idle machine: make benchmark RUN="mixing_speed.py /path/to/audio". docs/results.md lists them.
RUN ?= voicebank_quality.py "$(NOISEMILL_TEST_AUDIO)"
benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/$(RUN)

reference: $(INSTALLED)
	$(BIN)/python docs/reference/generate.py

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
FOLDERS := recipes manifests pipeline training cli

.PHONY: install demo test test-slow lint benchmark

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "noisemill needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[demo,dev]"
	@# Without its dependencies, one of which needs a C compiler.
	$(BIN)/python -m pip install --constraint constraints.txt --no-deps bigvgan
	touch $@

demo: $(INSTALLED)
	$(BIN)/noisemill demo

test: $(INSTALLED)
	$(BIN)/pytest -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/pytest -m slow

# mypy cannot follow the package-dir mapping, so it gets the package as links.
lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .typecheck/noisemill
	for folder in $(FOLDERS); do ln -sfn ../../$$folder .typecheck/noisemill/$$folder; done
	MYPYPATH=.typecheck $(BIN)/mypy -p noisemill
	cd benchmarks && MYPYPATH=../.typecheck ../$(BIN)/mypy --config-file ../pyproject.toml .

# One at a time, on an idle machine: make benchmark RUN="mixing_speed.py /path/to/audio". docs/figures.md lists them.
RUN ?= voicebank_quality.py "$(NOISEMILL_TEST_AUDIO)"
benchmark: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt audiomentations pesq
	$(BIN)/python benchmarks/$(RUN)

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
EXTRAS = $(shell $(PYTHON) -c "import tomllib; \
	print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies'], sep=',')")
DEMO := runs/demo

.PHONY: install demo test test-full lint bench gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c "import sys; sys.version_info >= (3, 11) or sys.exit('Python 3.11 or later is needed. Name one with PYTHON=...')"
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$(EXTRAS)]"
	@echo "Compiling the CPU kernels, once."
	$(BIN)/python -m pccore.learning.warmup
	touch $@

demo: install
	$(BIN)/pccore import datasets/train.csv $(DEMO)/train.zarr --force
	$(BIN)/pccore train $(DEMO)/train.zarr --out $(DEMO)/hclt --states 16 --rounds 1 --workers 2 --force
	$(BIN)/pccore score $(DEMO)/hclt datasets/test.csv
	$(BIN)/pccore sample $(DEMO)/hclt --count 1000 --seed 0 --out $(DEMO)/samples.csv --force
	$(BIN)/pccore plot $(DEMO)/hclt --out $(DEMO)/curves.png --force
	@echo
	@echo "The run is in $(DEMO)/hclt, with curves.png and samples.csv beside it. Try next:"
	@echo "  source $(BIN)/activate"
	@echo "  pccore query $(DEMO)/hclt posteriors population --evidence datasets/gaps.csv"
	@echo "  pccore prune $(DEMO)/hclt datasets/train.csv --fraction 0.8 --out $(DEMO)/small.safetensors"
	@echo "  pccore train YOUR_TABLE.csv --out runs/mine"

test: install
	$(BIN)/pytest -m "not full"

test-full: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

# A GPU machine usually has its own torch, so this installs nothing.
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_check

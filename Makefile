# Ray has no build for a later Python yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLED := .venv/.installed
EXTRAS = $(shell $(PYTHON) -c "import tomllib; \
	print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['optional-dependencies'], sep=',')")
DEMO := runs/demo
SAMPLE := datasets/genomes
GPU_PYTHON = $(or $(wildcard $(BIN)/python),python3)
GPU_TESTS ?= $(addprefix tests/,kernels inference learning structures circuit language)
PARALLEL ?= --numprocesses auto --maxprocesses 4 --dist loadfile
GPU_JSON ?= runs/gpu.json

.PHONY: install demo test test-full lint bench gpu-check

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	@$(PYTHON) -V || { echo "Python $$(cat .python-version) is needed. Name it with PYTHON=..."; exit 1; }
	test "$$($(BIN)/python -V 2>&1)" = "$$($(PYTHON) -V)" -a -x $(BIN)/pip || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable ".[$(EXTRAS)]"
	@echo "Compiling the CPU kernels, once."
	$(BIN)/python -m pccore.learning.warmup
	touch $@

demo: install
	$(BIN)/pccore genomes prepare $(SAMPLE)/cohort.vcf.gz --panel $(SAMPLE)/populations.tsv --out $(DEMO)/train.vcz \
		--test-samples $(SAMPLE)/test_samples.txt --test-out $(DEMO)/test.vcz --force
	$(BIN)/pccore genomes train $(DEMO)/train.vcz --out $(DEMO)/model --workers 2 --force
	$(BIN)/pccore genomes score $(DEMO)/model $(DEMO)/test.vcz
	$(BIN)/pccore genomes simulate $(DEMO)/model --people 1000 --seed 0 --out $(DEMO)/artificial.vcf.gz --force
	$(BIN)/pccore genomes evaluate $(DEMO)/artificial.vcf.gz --train $(DEMO)/train.vcz --test $(DEMO)/test.vcz \
		--model $(DEMO)/model --out $(DEMO)/report.html --force
	@echo
	@echo "The run is in $(DEMO). Open $(DEMO)/report.html in a browser. Try next:"
	@echo "  source $(BIN)/activate"
	@echo "  pccore genomes impute $(DEMO)/model $(SAMPLE)/target.vcf.gz --out $(DEMO)/imputed.vcf.gz"
	@echo "  pccore train datasets/train.csv --out runs/table --rounds 1 --workers 2"

# One thread for each process, or torch's idle threads spin on the others' cores.
test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest -m "not full" $(PARALLEL)

test-full: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks

# A GPU machine usually has its own torch, so this installs nothing. Every part runs, and any may fail it.
# Without a GPU pytest finds nothing to run, and exits with status 5.
gpu-check: export PYTHONPATH := $(CURDIR):$(CURDIR)/pipelines$(if $(PYTHONPATH),:$(PYTHONPATH))
gpu-check:
	failed=0; \
	$(GPU_PYTHON) -m pytest -m gpu -W 'error:The Triton kernels' --continue-on-collection-errors $(GPU_TESTS) \
		|| test $$? = 5 || failed=1; \
	$(GPU_PYTHON) -m benchmarks.gpu.agreement || failed=1; \
	$(GPU_PYTHON) -m benchmarks.gpu --json $(GPU_JSON) && exit $$failed

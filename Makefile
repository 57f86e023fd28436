# Each target sets up .venv first. ARGS goes to papermill or pytest: make run ARGS="-p dataset sst"
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.ready

.PHONY: quick check-gpu run explore grid book test test-browser lint generate install

quick: PRESET = -p preset quick
quick: run
run: $(READY)
	cd notebooks && "$(BIN)/papermill" ../ldlm_core/study/notebooks/run_experiment.ipynb out.ipynb --no-progress-bar $(PRESET) $(ARGS)
	@echo "Notebook: notebooks/out.ipynb"

explore: $(READY)
	"$(BIN)/ldlm" explore $(ARGS)

# Where there is no .venv, as on a bare GPU machine, it takes the Python that is there.
check-gpu:
	"$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON))" -m scripts.check_gpu $(ARGS)

# make grid ARGS="params/grid-laptop.yaml"
grid: $(READY)
	"$(BIN)/ldlm" grid $(ARGS)

# make book RESULTS=my-results
# Each chapter starts a Python of its own, so bytecode must be kept.
RESULTS ?= book/results
export RESULTS
book: $(READY)
	@test -d "$$RESULTS" || { echo "RESULTS=$$RESULTS is not a folder. Name the one that a grid wrote."; exit 1; }
	LDLM_RESULTS_DIR="$$(cd "$$RESULTS" && pwd)" PATH="$(BIN):$$PATH" OMP_NUM_THREADS=1 \
		PYTHONDONTWRITEBYTECODE= "$(BIN)/python" scripts/build_book.py

# The tests' models are too small to fill two threads, so each core gets a process of its own.
test: $(READY) lint
	OMP_NUM_THREADS=1 "$(BIN)/pytest" --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# Needs Chromium on PATH.
test-browser: book
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev,browser]"
	"$(BIN)/pytest" tests/browser/drive_explorer.py tests/browser/read_book.py $(ARGS)

lint: $(READY)
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"
	"$(BIN)/python" -m scripts.generate --check

generate: $(READY)
	"$(BIN)/python" -m scripts.generate

install: $(READY)

# Compiling every installed module ahead of its use would take much of the set-up's time.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	"$(BIN)/pip" install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@

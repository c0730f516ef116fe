# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
# One worker more than there are cores, since a test often waits for a process.
PYTEST := $(BIN)/pytest -q --dist worksteal --numprocesses $(shell expr `getconf _NPROCESSORS_ONLN` + 1)

.PHONY: demo test test-slow test-next-year test-mac lint generate test-clients test-projects test-gits test-engines test-local-model bench peers soak bytecode

demo: .venv/.runtime
	$(BIN)/moorage demo

test: bytecode
	$(PYTEST)

# MOORAGE_TEST_SEQUENCES and MOORAGE_TEST_SEED set the random sequences of tests/promises. ONLY=path runs some tests.
test-slow: bytecode
	$(PYTEST) -m slow $(ONLY)

# The suite with the clock of its own processes a year ahead, to find what depends on the date. The machine's clock stays.
# Needs Debian's faketime and a C compiler. ONLY=path runs some tests.
test-next-year: bytecode .cache/next_year.so
	LD_PRELOAD="$(CURDIR)/.cache/next_year.so $(FAKETIME)" $(PYTEST) $(ONLY)

FAKETIME = $(or $(wildcard /usr/lib/*/faketime/libfaketimeMT.so.1),$(error Install faketime first))

.cache/next_year.so: tests/promises/next_year.c
	mkdir -p .cache
	$(CC) -Wall -shared -fPIC -o $@ $<

# Worktrees, landing, checkpoints, file tools and activities as a Mac would see them. tests/mac/run says what it needs.
# ONLY=path runs some tests.
test-mac: bytecode
	tests/mac/run $(ONLY)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	scripts/console/check

# The tool list and the tool reference, from the operations' declarations.
generate: .venv/.dev
	$(BIN)/python scripts/generate.py

# Real third-party clients against a scripted model. Needs npm, and Linux for its network namespace.
test-clients: bytecode
	tests/clients/run

# A worktree's whole life in projects that real tools make. Needs micromamba, cargo, git-crypt and the registries.
test-projects: bytecode
	tests/projects/run

# The tests that face git, with the oldest git and SHA-256, then the newest git and reftable. Needs micromamba.
test-gits: bytecode
	tests/gits/run

# Activities in real engines. `$(WITH_ENGINE) NAME -- COMMAND` must run COMMAND where that engine answers, with
# MOORAGE_TEST_ENGINE and MOORAGE_TEST_IMAGE set, and exit 125 if it is absent. Without it, only this machine is tried.
test-engines: bytecode
	$(BIN)/pytest -q -m engines tests/engines
	for engine in $(if $(WITH_ENGINE),docker podman kubernetes); do \
		$(WITH_ENGINE) $$engine -- $(BIN)/pytest -q -m engines tests/engines || [ $$? = 125 ] || exit 1; \
	done

# A hosted agent against llama.cpp's server, in each wire format. Needs micromamba and the model hub.
test-local-model: bytecode .cache/llama/model.gguf
	$(BIN)/pytest -q -m local_model tests/local_model

.cache/llama/model.gguf:
	micromamba create --yes --quiet --prefix "$(CURDIR)/.cache/llama/programs" --channel conda-forge 'llama.cpp=*=cpu*'
	$(PYTHON) -m venv .cache/llama/venv
	.cache/llama/venv/bin/pip install --quiet gguf huggingface_hub ml_dtypes safetensors
	.cache/llama/venv/bin/python tests/local_model/to_gguf.py $@.part && mv $@.part $@

# The peers are measured if `make peers` has installed them. ONLY=topic runs one topic.
bench: bytecode
	$(BIN)/python -m benchmarks $(ONLY)

# No install scripts: one of these would phone home and download a browser.
peers:
	npm install --ignore-scripts --no-package-lock --no-audit --no-fund --prefix .cache/peers \
		@wonderwhy-er/desktop-commander@0.2.52 @modelcontextprotocol/server-memory@2026.8.31

soak: bytecode
	$(BIN)/python -m tests.soak --seconds 600

# These start hundreds of processes, and under PYTHONDONTWRITEBYTECODE each would compile the source anew.
bytecode: .venv/.dev
	@$(BIN)/python -m compileall -q mcp_server examples tests/support

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

# A new Python has no wheels of the `vectors` extra at first, and NumPy takes ten minutes to build. Their tests then skip.
.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev,vectors]' --only-binary numpy,tokenizers || $(INSTALL) '.[dev]'
	touch $@ .venv/.runtime

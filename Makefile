# Every target sets up what it needs. EXTRAS=train,ray adds those extras to the environment.
# PYTHON may give the path of an interpreter, of the version in .python-version, that is not on PATH.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(PYTHON_VERSION)
EXTRAS ?=
VENV := .venv
BIN := $(VENV)/bin
PEERS := .venv-peers
COMMA := ,
LOCAL_UV := .venv-uv/bin/uv
UV := $(or $(shell command -v uv),$(LOCAL_UV))
INSTALL := $(UV) pip install --quiet --python $(VENV) --constraint requirements.lock
KERNELS := $(shell find core_cython -name '*.pyx' -o -name '*.pxd')
EXTRA_STAMPS := $(addprefix $(VENV)/extra-,$(subst $(COMMA), ,$(EXTRAS)))
IN_VENV := PATH="$(CURDIR)/$(BIN):$$PATH"
PROTOC = $(IN_VENV) python -m grpc_tools.protoc -Iproto --python_out=$(1) --mypy_out=quiet:$(1)
GENERATE = $(call PROTOC,$(1)) --grpc_python_out=$(1) proto/boxscout/v1/proposals.proto \
	&& $(call PROTOC,$(1)) proto/boxscout/server/grpc/inference.proto

# Expands to FORCE unless the environment $(1) has a working Python of the required version.
CHECK_VERSION = $(if $(filter $(PYTHON_VERSION).%,$(shell $(1)/bin/python --version 2>/dev/null)),,FORCE)
# Both the old environment and its stamps are removed only once an interpreter has been found.
CREATE_VENV = UV_HTTP_RETRIES=0 UV_HTTP_CONNECT_TIMEOUT=5 \
	$(UV) venv --quiet --clear --seed --no-project --python $(PYTHON) $(1) || $(MISSING_PYTHON)
MISSING_PYTHON = { echo "boxscout needs Python $(PYTHON_VERSION), and uv could not find or download it." \
	"Install Python $(PYTHON_VERSION) (for example with 'uv python install $(PYTHON_VERSION)')," \
	"then run make again, with PYTHON=/path/to/python$(PYTHON_VERSION) if it is not on PATH." >&2; exit 1; }

.PHONY: setup setup-dev run test lint stubs lock bench bench-recall gpu-check sanitize FORCE
.NOTPARALLEL:

setup: $(VENV)/built $(EXTRA_STAMPS)

setup-dev: setup $(VENV)/dev

# Any Python can install uv. It starts outside the checkout, because there pyenv's python3 obeys
# .python-version, and fails if that version is missing.
$(LOCAL_UV):
	@for python in python3 $(if $(filter-out $(PYTHON_VERSION),$(PYTHON)),$(PYTHON)) python$(PYTHON_VERSION); do \
		(cd / && $$python -m venv --clear "$(CURDIR)/.venv-uv") && break; done \
	&& .venv-uv/bin/python -m pip install --quiet --retries 1 --only-binary uv \
		"$$(grep '^uv==' requirements.lock)" \
	|| { echo "Could not install uv with python3. Install uv, then run make again." >&2; exit 1; }

$(VENV)/created: $(call CHECK_VERSION,$(VENV)) | $(UV)
	@$(call CREATE_VENV,$(VENV))
	@touch $@

# The editable install compiles the kernels too.
$(VENV)/installed: $(VENV)/created pyproject.toml requirements.lock
	$(INSTALL) --group build
	$(INSTALL) --no-build-isolation --reinstall-package boxscout --editable .
	@touch $@ && touch $(VENV)/built

$(VENV)/built: $(KERNELS) setup.py | $(VENV)/installed
	test $@ -nt $(firstword $(shell ls -t $^)) || $(BIN)/python setup.py --quiet build_ext --inplace
	@touch $@

$(VENV)/extra-%: $(VENV)/installed
	$(INSTALL) --requirement pyproject.toml --extra $*
	@touch $@

$(VENV)/dev: $(VENV)/installed
	$(INSTALL) --group dev
	@touch $@

run: setup
	$(BIN)/boxscout serve $(ARGS)

test: setup-dev
	$(BIN)/pytest $(ARGS)

# mypy reads the training code too, so this needs EXTRAS=train.
lint: setup-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(IN_VENV) cython-lint core_cython
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	rm -rf build/stubs && mkdir -p build/stubs
	$(call GENERATE,build/stubs)
	cd build/stubs && for stub in $$(find . -type f); do diff $$stub ../../service/$$stub || exit 1; done

stubs: setup-dev
	$(call GENERATE,service)

# ARGS=--upgrade moves every library to its latest release.
lock: | $(UV)
	$(UV) pip compile --quiet --universal --no-header --no-annotate --python-version $(PYTHON_VERSION) \
		--all-extras --group dev pyproject.toml --output-file requirements.lock $(ARGS)

# OpenCV's contrib build installs the same cv2 module as ours, so it needs a separate environment.
$(PEERS)/installed: benchmarks/peers.txt $(call CHECK_VERSION,$(PEERS)) | $(UV)
	@$(call CREATE_VENV,$(PEERS))
	$(UV) pip install --quiet --python $(PEERS) --requirement $<
	@touch $@

bench: SCRIPT = calls
bench-recall: SCRIPT = methods
bench bench-recall: setup-dev $(PEERS)/installed
	@test -n "$(DATASET)" || (echo 'usage: make $@ DATASET=path/to/VOC [ARGS=--help]'; exit 2)
	$(BIN)/python -m benchmarks.$(SCRIPT) "$(DATASET)" --peer-python $(PEERS)/bin/python $(ARGS)

gpu-check: setup-dev
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

# Builds a checked copy of the kernels, and runs their tests and the pipeline's against it.
sanitize: setup-dev
	BOXSCOUT_BOUNDS_CHECKS=1 $(BIN)/python setup.py --quiet build --build-base build/checked \
		--build-lib build/checked/lib
	PYTHONPATH=build/checked/lib ASAN_OPTIONS=detect_leaks=0 \
		LD_PRELOAD="$$(c++ -print-file-name=libasan.so) $$(c++ -print-file-name=libstdc++.so)" \
		$(BIN)/pytest --capture=sys tests/core tests/service/pipeline/test_pipeline.py $(ARGS)

# Each target makes the virtual environment that it needs. See docs/development.md.

PYTHON ?= python3
# The CUDA architectures that `make test` compiles, as in CUDA=90. The emulator needs none.
CUDA ?=
# More arguments for `fastnn train`, pytest or the benchmarks.
ARGS ?=

# Folders are listed too, so that removing a file counts as a change.
SOURCES := CMakeLists.txt pyproject.toml \
	$(shell find csrc python -name __pycache__ -prune -o ! -name '*.so' -print)
NATIVE = $(shell find csrc tests bench -name '*.cpp' -o -name '*.h' -o -name '*.cu' -o -name '*.cuh')

# $(call install,VENV,NAME) builds in build/NAME. Without isolation, the next build is incremental.
install = PATH="$(CURDIR)/$(1)/bin:$$PATH" $(1)/bin/pip install --quiet --no-build-isolation \
	-C build-dir=build/$(2)
# $(call cuda,ARCHITECTURES) demands these, or turns CUDA off if there are none.
cuda = -C cmake.define.FASTNN_CUDA=$(if $(1),ON -C 'cmake.define.CMAKE_CUDA_ARCHITECTURES=$(1)',OFF)

TEST_BUILD := .venv-test/built-cuda-$(or $(subst ;,-,$(CUDA)),off)
PYTEST := .venv-test/bin/python -m pytest
IN_PARALLEL := -n auto --maxprocesses 4 --dist worksteal

.PHONY: run test campaign bench lint format clean
.NOTPARALLEL:
.PRECIOUS: .venv-%/ready

run: .venv-run/built
	.venv-run/bin/fastnn train $(ARGS)

test: $(TEST_BUILD)
	$(if $(CUDA),$(PYTEST) -q tests/full/check_cuda_build.py)
	$(PYTEST) $(IN_PARALLEL) $(ARGS)

CASES ?= 110000
campaign: $(TEST_BUILD)
	.venv-test/bin/python tests/campaign.py $(CASES) $(ARGS)

bench: .venv-bench/built
	.venv-bench/bin/python -m bench $(ARGS)

lint: .venv-lint/ready
	.venv-lint/bin/ruff check
	.venv-lint/bin/ruff format --check
	@echo clang-format --dry-run && .venv-lint/bin/clang-format --dry-run --Werror $(NATIVE)
	.venv-lint/bin/mypy

format: .venv-lint/ready
	.venv-lint/bin/ruff format
	@echo clang-format -i && .venv-lint/bin/clang-format -i $(NATIVE)

clean:
	rm -rf build dist .venv-*

# An environment that holds dependency groups of pyproject.toml.
DEPENDENCIES = build
.venv-bench/ready: DEPENDENCIES = build bench
.venv-lint/ready: DEPENDENCIES = lint
.venv-%/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'pip>=25.1'
	$(@D)/bin/pip install --quiet $(addprefix --group=,$(DEPENDENCIES))
	@touch $@

.venv-run/built .venv-bench/built: .venv-%/built: .venv-%/ready $(SOURCES)
	$(call install,$(@D),$*) $(call cuda,) '.[all]'
	@touch $@

$(TEST_BUILD): .venv-test/ready $(SOURCES)
	@rm -f $(@D)/built-*
	$(call install,$(@D),test) $(call cuda,$(CUDA)) '.[test]'
	@touch $@

include tests/full/checks.mk

# The slow checks, for the Makefile at the root. Each can be run alone. They need Debian or Ubuntu.

IN_TURN := check-symbols check-clang check-peers check-cuda check-packages check-repaired-wheel
# These spend most of their time in one process, so they run side by side, the longest first.
SIDE_BY_SIDE := check-neon check-no-avx check-cuda-thread check-cuda-address check-cpu-sanitizers \
	check-wide check-no-openmp
JOBS ?= 2
OLDEST_PYTHON ?= python3.10

.PHONY: check-full $(IN_TURN) $(SIDE_BY_SIDE) side-by-side clang-build
check-full: $(IN_TURN) side-by-side

# What they share, QEMU included, is made first. Each one's output comes when it ends.
side-by-side: $(TEST_BUILD) build/no-avx-python/python build/neon-python/python
	@printf '%s\n' $(SIDE_BY_SIDE) | xargs -P $(JOBS) -I CHECK sh -c \
		'$(MAKE) CHECK >build/CHECK.log 2>&1; status=$$?; cat build/CHECK.log; exit $$status'

BIN := $(CURDIR)/.venv-test/bin
COMPACT := -m 'sanitize and not cuda'

# $(call debian,PACKAGES)
debian = dpkg -s $(1) >/dev/null 2>&1 || { apt-get update && apt-get install -y $(1); }
# $(call site,NAME) puts that variant ahead of the installed package.
site = PYTHONPATH=$(CURDIR)/build/$(1)/site

# $(call variant,NAME,CMAKE OPTIONS) builds the package into build/NAME/site.
define variant
$(BIN)/cmake -S . -B build/$(1) -G Ninja --log-level=WARNING -DCMAKE_MAKE_PROGRAM=$(BIN)/ninja \
	-DCMAKE_BUILD_TYPE=Release -DFASTNN_CUDA=OFF -DPython_EXECUTABLE=$(BIN)/python \
	-Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)" $(2)
$(BIN)/cmake --build build/$(1) -- --quiet
rm -rf build/$(1)/site && mkdir build/$(1)/site
tar -C python --exclude='*.so' -c fastnn | tar -C build/$(1)/site -x
$(BIN)/cmake --install build/$(1) --prefix build/$(1)/site
endef

check-symbols: $(TEST_BUILD)
	$(PYTEST) -q tests/full/check_symbols.py

check-no-openmp: $(TEST_BUILD)
	$(call variant,no-openmp,-DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON)
	$(call site,no-openmp) $(BIN)/fastnn info | grep 'threads: 1 (built without OpenMP'
	$(call site,no-openmp) $(PYTEST) -q $(COMPACT)

clang-build: $(TEST_BUILD)
	$(call debian,clang libomp-dev)
	$(call variant,clang,-DCMAKE_CXX_COMPILER=clang++ -DCMAKE_REQUIRE_FIND_PACKAGE_OpenMP=ON)

check-clang: clang-build
	$(call site,clang) $(PYTEST) $(IN_PARALLEL) -q -m 'not cuda'

# PyTorch brings GNU's OpenMP runtime, and the Clang build brings LLVM's.
check-peers: clang-build build/torch/ready
	PYTHONPATH=$(CURDIR)/build/torch $(PYTEST) -q tests/full/check_peers.py
	$(call site,clang):$(CURDIR)/build/torch $(PYTEST) -q tests/full/check_peers.py

build/torch/ready: .venv-test/ready
	rm -rf $(@D)
	$(BIN)/pip install --quiet --no-compile --target $(@D) --group torch
	@touch $@

# The build that is named avx2 gets 512-bit vectors. See wide/immintrin.h.
check-wide: $(TEST_BUILD)
	$(call variant,wide,-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=g++ \
		-DCMAKE_CXX_FLAGS='-O1 -w -Wno-psabi -isystem $(CURDIR)/tests/full/wide')
	nm -C build/wide/site/fastnn/_cpu*.so | grep 'standin_avx512::.*maskz_compress'
	$(call site,wide) FASTNN_ISA=avx2 $(PYTEST) -q $(COMPACT)

SANITIZE := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
check-cpu-sanitizers: $(TEST_BUILD)
	$(call variant,sanitized,-DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=g++ \
		-DCMAKE_CXX_FLAGS='$(SANITIZE)')
	$(call site,sanitized) $(BIN)/python tests/emulator/sanitize.py address -q $(COMPACT)

check-cuda-address check-cuda-thread: check-cuda-%: $(TEST_BUILD)
	$(BIN)/python tests/emulator/sanitize.py $* -q -m 'cuda and sanitize'

check-cuda: $(TEST_BUILD)
	nvcc --version | grep release
	$(BIN)/pip install --quiet --group disassembler
	$(call variant,cuda,-DFASTNN_CUDA=AUTO -DFASTNN_CPU=OFF)
	cp $(BIN)/../lib/*/site-packages/fastnn/_cpu*.so build/cuda/site/fastnn
	$(call site,cuda) $(PYTEST) -q tests/full/check_cuda_build.py
	PATH="$(BIN):$$PATH" python tests/cuda_kernels/check_sass.py build/cuda/site/fastnn/_cuda*.so

# $(call foreign,NAME,MACHINE,WHEELS) builds for build/NAME-python, adding wheels that the tests need.
define foreign
$(call variant,$(1),-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=$(2) \
	-DCMAKE_CXX_COMPILER=$(2)-linux-gnu-g++ -DPython_EXECUTABLE=$(CURDIR)/build/$(1)-python/python \
	-DCMAKE_CXX_FLAGS='-idirafter $(CURDIR)/build/$(1)-python/root/usr/include' \
	-DPython_INCLUDE_DIR=$$(echo $(CURDIR)/build/$(1)-python/root/usr/include/python3.*) \
	-DCMAKE_CROSSCOMPILING_EMULATOR=env)
$(BIN)/pip install --quiet --target build/$(1)/site --only-binary :all: \
	--platform manylinux_2_28_$(2) --platform manylinux2014_$(2) \
	--python-version "$$(build/$(1)-python/python -V | cut -d' ' -f2)" hypothesis pytest tqdm $(3)
endef

# Debian's NumPy has the reference BLAS, which runs on any processor.
build/no-avx-python/python: tests/full/debian_python.sh
	$(call debian,qemu-user)
	$< $(@D) amd64 'qemu-x86_64 -cpu Nehalem' libblas3 liblapack3 python3-numpy

build/neon-python/python: tests/full/debian_python.sh
	$(call debian,qemu-user)
	$< $(@D) arm64 'qemu-aarch64 -cpu cortex-a72'

EMULATED_TESTS := -q $(COMPACT) tests/test_ops_*.py tests/test_optimizers.py tests/test_training.py

check-no-avx: .venv-test/ready build/no-avx-python/python
	$(call foreign,no-avx,x86_64)
	$(call site,no-avx) build/no-avx-python/python -m fastnn info | grep '(supported: baseline)'
	$(call site,no-avx) build/no-avx-python/python -m pytest $(EMULATED_TESTS)

check-neon: .venv-test/ready build/neon-python/python
	$(call debian,g++-aarch64-linux-gnu)
	$(call foreign,neon,aarch64,numpy)
	$(call site,neon) build/neon-python/python -m fastnn info | grep '(supported: neon)'
	$(call site,neon) build/neon-python/python -m pytest $(EMULATED_TESTS)
	$(call site,neon) build/neon-python/python -m pytest -q -m 'not cuda' \
		tests/test_ops_accuracy.py tests/test_process.py::test_every_worker_flushes_subnormals_in_training

.venv-packaging/ready: DEPENDENCIES = packaging
PACKAGING := PATH="$(CURDIR)/.venv-packaging/bin:$$PATH"

check-packages: .venv-packaging/ready
	rm -rf build/wheel
	tests/full/packages.sh .venv-packaging/bin/python $(OLDEST_PYTHON) build/wheel

# auditwheel bundles libgomp under a name of its own, as it does for cibuildwheel's wheels.
check-repaired-wheel: check-packages $(TEST_BUILD) build/torch/ready
	$(PACKAGING) cibuildwheel --platform linux --print-build-identifiers
	$(PACKAGING) auditwheel repair --wheel-dir build/wheel/repaired build/wheel/*.whl
	$(BIN)/pip install --quiet --no-deps --target build/wheel/site build/wheel/repaired/*.whl
	$(call site,wheel):$(CURDIR)/build/torch $(PYTEST) -q \
		tests/full/check_bundled_openmp.py tests/full/check_peers.py

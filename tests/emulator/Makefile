# Builds the emulator's runtime, and .cu files against it. build.py runs this and sets:
#   OUT       the build folder
#   SANITIZE  nothing, address or thread
#   INCLUDES  the flags that find Python and pybind11
#   NAME, SOURCES  a library of other .cu files, by absolute path
HERE := $(abspath $(dir $(lastword $(MAKEFILE_LIST))))
CSRC := $(abspath $(HERE)/../../csrc)
MAKEFLAGS += --no-builtin-rules

FLAGS := -std=c++20 -fPIC -fno-strict-aliasing -MMD -MP -I$(HERE)/include -I$(CSRC) \
	-Wall -Wno-unknown-pragmas -Wno-maybe-uninitialized
FLAGS_address := -fsanitize=address,alignment,bounds -fno-sanitize-recover=all -O1 -g1
FLAGS_thread := -fsanitize=thread -O1 -g1
# A card fuses a multiply with an add, and so does this where the processor can.
FMA := $(shell grep -qsw fma /proc/cpuinfo && echo -mfma)

objects = $(patsubst %,$(OUT)/objects%.o,$(1))
RUNTIME := $(call objects,$(wildcard $(HERE)/src/*.cpp))
KERNELS := $(call objects,$(sort $(shell find $(CSRC)/cuda -name '*.cu' -o -name '*.cpp')))
BINDINGS := $(call objects,$(filter-out %/cpu_module.cpp %/shortcuts.cpp, \
	$(wildcard $(CSRC)/bindings/*.cpp $(CSRC)/engine/*.cpp)))
EXTRA := $(call objects,$(SOURCES))

# The runtime itself is never instrumented: it only tells the sanitizer what it does.
$(RUNTIME): MORE := -O2 -g1 -fcf-protection=none -DEMULATOR_SANITIZE_$(SANITIZE)
$(KERNELS) $(EXTRA): MORE := -O2 $(FMA) -fno-semantic-interposition -fno-gnu-unique \
	$(FLAGS_$(SANITIZE))
$(BINDINGS): MORE := -O0 -fvisibility=hidden $(INCLUDES)

LINK = $(CXX) -shared $(FLAGS_$(SANITIZE)) -o $@ $^ -Wl,-Bsymbolic -Wl,-rpath,$(OUT)

$(OUT)/libemulator.so: $(RUNTIME)
	$(CXX) -shared $(FLAGS_$(SANITIZE)) -o $@ $^
$(OUT)/_cuda.so: $(KERNELS) $(BINDINGS) $(OUT)/libemulator.so
	$(LINK)
$(OUT)/$(NAME).so: $(EXTRA) $(OUT)/libemulator.so
	$(LINK) -Wl,--no-undefined

$(OUT)/objects/%.o: /% $(HERE)/Makefile
	@mkdir -p $(@D)
	$(CXX) $(FLAGS) $(MORE) $(if $(filter %.cu,$<),-include cuda_runtime.h) -x c++ -c $< -o $@

-include $(patsubst %.o,%.d,$(RUNTIME) $(KERNELS) $(BINDINGS) $(EXTRA))

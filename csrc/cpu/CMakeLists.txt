option(FASTNN_OPENMP "Use several threads where the compiler has OpenMP" ON)

pybind11_add_module(_cpu NO_EXTRAS
  ../bindings/cpu_module.cpp ../bindings/shortcuts.cpp
  arena.cpp dispatch.cpp team.cpp thread_limit.cpp thread_trial.cpp workers.cpp)
find_package(Threads REQUIRED)
target_link_libraries(_cpu PRIVATE fastnn_bindings Threads::Threads)
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  pybind11_strip(_cpu)
endif()
install(TARGETS _cpu DESTINATION fastnn)

if(FASTNN_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
endif()
if(FASTNN_OPENMP AND OpenMP_CXX_FOUND)
  target_link_libraries(_cpu PRIVATE OpenMP::OpenMP_CXX)
else()
  message(WARNING "Building without OpenMP: the CPU kernels will use one thread.")
endif()

# dispatch.cpp checks the processor for these same features.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(isas baseline avx2 avx512)
  set(avx2_flags -mavx2 -mfma -mbmi -mprfchw)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512vl -mavx512dq -mavx512bw)
else()
  set(isas neon)
endif()

# These sources are built once for each instruction set and dtype, each time in a namespace of its
# own. They use no standard containers or algorithms: the linker keeps one copy of such code, and
# could hand the AVX-512 copy to every machine.
file(GLOB sources CONFIGURE_DEPENDS kernels/*.cpp schedule/*.cpp)
foreach(isa IN LISTS isas)
  foreach(real float double)
    set(build ${isa}_${real})
    add_library(${build} OBJECT ${sources})
    set_target_properties(${build} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    target_compile_definitions(${build} PRIVATE FASTNN_BUILD=${build} FASTNN_REAL=${real})
    # Only an explicit fma fuses, so a value does not depend on which loop computed it.
    target_compile_options(${build} PRIVATE ${${isa}_flags} -ffp-contract=off)
    target_link_libraries(_cpu PRIVATE ${build})
  endforeach()
endforeach()

# fastnn._cuda. FASTNN_CUDA is AUTO or true here.

# Machine code for Turing, Ampere to Ada, and Hopper, and PTX that newer cards compile on first use.
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80 90a-real)
endif()

if(FASTNN_CUDA STREQUAL "AUTO")
  include(CheckLanguage)
  check_language(CUDA)
  if(NOT CMAKE_CUDA_COMPILER)
    message(STATUS "No working nvcc was found, so fastnn is built without CUDA")
    return()
  endif()
endif()
enable_language(CUDA)

# The Hopper kernels use instructions that only the target 90a has.
set(architectures ${CMAKE_CUDA_ARCHITECTURES})
if(architectures STREQUAL "native")
  set(architectures ${CMAKE_CUDA_ARCHITECTURES_NATIVE})
elseif(architectures MATCHES "^all")
  message(FATAL_ERROR "Name the CUDA architectures, as in \"80;90\", or use \"native\"")
endif()
list(TRANSFORM architectures REPLACE "^90a?(-real|-virtual)?$" "90a-real")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cu)
add_library(fastnn_cuda OBJECT ${sources})
set_target_properties(fastnn_cuda PROPERTIES
  CUDA_ARCHITECTURES "${architectures}"
  CUDA_STANDARD 20
  CUDA_STANDARD_REQUIRED ON
  CUDA_VISIBILITY_PRESET hidden)
target_compile_options(fastnn_cuda PRIVATE
  -Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers -Xfatbin=-compress-all)

# The static runtime loads the driver on first use, so the module imports where there is none.
find_package(CUDAToolkit REQUIRED)
pybind11_add_module(_cuda ../bindings/cuda_module.cpp)
set_target_properties(_cuda PROPERTIES CUDA_RUNTIME_LIBRARY None)
target_link_libraries(_cuda PRIVATE fastnn_bindings fastnn_cuda CUDA::cudart_static)
install(TARGETS _cuda LIBRARY DESTINATION fastnn)

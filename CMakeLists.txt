cmake_minimum_required(VERSION 3.25...4.0)
project(fastnn LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Link-time optimisation would let code built for one instruction set leak into another.
set(CMAKE_INTERPROCEDURAL_OPTIMIZATION OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")

# Each back end is a module of its own, linked to these same objects.
add_library(fastnn_bindings OBJECT
  csrc/bindings/casters.cpp csrc/bindings/network.cpp csrc/bindings/ops.cpp
  csrc/engine/network.cpp)
target_link_libraries(fastnn_bindings PUBLIC pybind11::module)

option(FASTNN_CPU "Build the CPU back end, without which the package does not import" ON)
if(FASTNN_CPU)
  add_subdirectory(csrc/cpu)
endif()

set(FASTNN_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO (if nvcc is found), ON or OFF")
if(FASTNN_CUDA)
  add_subdirectory(csrc/cuda)
endif()

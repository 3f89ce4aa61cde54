cmake_minimum_required(VERSION 3.25)
project(pullback VERSION 0.1.0 LANGUAGES CXX
  DESCRIPTION "Graph-based automatic differentiation for native programs")

option(PULLBACK_COMMAND "Build the pullback command" ${PROJECT_IS_TOP_LEVEL})
option(PULLBACK_CUDA "Build the CUDA back end if there is a toolkit" ON)
option(PULLBACK_MPI "Build the MPI component if there is an MPI" ON)
option(PULLBACK_DEVELOP "Build the tests, benchmarks and examples" ${PROJECT_IS_TOP_LEVEL})
option(PULLBACK_FUZZ "Build the fuzzers, which takes clang" OFF)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/options.cmake)

add_subdirectory(src)
include(cmake/install.cmake)
if(PULLBACK_DEVELOP)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()

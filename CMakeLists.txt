cmake_minimum_required(VERSION 3.25)
project(pullback VERSION 0.1.0 LANGUAGES CXX)

option(PULLBACK_DEVELOP "Build the tests, benchmarks and examples" ${PROJECT_IS_TOP_LEVEL})

include(cmake/dependencies.cmake)
include(cmake/options.cmake)

add_subdirectory(src)
if(PULLBACK_DEVELOP)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(bench)
  add_subdirectory(tests)
endif()

find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(pullback_bench ${sources})
target_precompile_headers(pullback_bench PRIVATE <benchmark/benchmark.h> <random> <pullback/pullback.h>)
target_link_libraries(pullback_bench PRIVATE pullback::pullback pullback::c benchmark::benchmark fashion_mnist
  ${CMAKE_DL_LIBS})

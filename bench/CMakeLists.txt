find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(pullback_bench ${sources})
target_precompile_headers(pullback_bench PRIVATE <benchmark/benchmark.h> <random> <pullback/pullback.h>)
target_link_libraries(pullback_bench PRIVATE pullback::pullback pullback::c benchmark::benchmark fashion_mnist
  TBB::tbb ${CMAKE_DL_LIBS})

add_executable(pullback_new_shapes interop/new_shapes.cc)
target_link_libraries(pullback_new_shapes PRIVATE pullback::pullback)
add_executable(pullback_long_context interop/long_context.cc)
target_link_libraries(pullback_long_context PRIVATE pullback::pullback)

add_executable(pullback_training_steps interop/training_steps.cc)
target_link_libraries(pullback_training_steps PRIVATE pullback::pullback)

add_executable(pullback_bench_gpu gpu/main.cc gpu/large_models.cc)
target_link_libraries(pullback_bench_gpu PRIVATE pullback::pullback)

# A program of its own, since Ceres's Jets get the best that the compiler can do for this machine.
if(Ceres_FOUND)
  add_executable(pullback_bench_ceres EXCLUDE_FROM_ALL ceres/main.cc)
  target_compile_options(pullback_bench_ceres PRIVATE -O3 -march=native -ffp-contract=fast)
  target_include_directories(pullback_bench_ceres PRIVATE ../examples)
  target_link_libraries(pullback_bench_ceres PRIVATE pullback::pullback Ceres::ceres)
endif()

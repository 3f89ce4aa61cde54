find_package(benchmark REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(pullback_bench ${sources})
target_precompile_headers(pullback_bench PRIVATE <benchmark/benchmark.h> <random> <pullback/pullback.h>)
target_link_libraries(pullback_bench PRIVATE pullback::pullback pullback::c benchmark::benchmark fashion_mnist
  TBB::tbb ${CMAKE_DL_LIBS})

foreach(name long_context new_shapes training_steps)
  add_executable(pullback_${name} interop/${name}.cc)
  target_link_libraries(pullback_${name} PRIVATE pullback::pullback)
endforeach()

add_executable(pullback_bench_gpu gpu/main.cc gpu/large_models.cc)
target_link_libraries(pullback_bench_gpu PRIVATE pullback::pullback)

# A program of its own, since Ceres's Jets get the best that the compiler can do for this machine.
if(Ceres_FOUND)
  add_executable(pullback_bench_ceres EXCLUDE_FROM_ALL ceres/main.cc)
  target_compile_options(pullback_bench_ceres PRIVATE -O3 -march=native -ffp-contract=fast)
  target_include_directories(pullback_bench_ceres PRIVATE ../examples)
  target_link_libraries(pullback_bench_ceres PRIVATE pullback::pullback Ceres::ceres)
endif()

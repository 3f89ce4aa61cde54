find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the library, so optimizing them would only slow the build.
add_compile_options(-O0)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
add_executable(pullback_tests ${sources})
target_include_directories(pullback_tests PRIVATE . ${PROJECT_SOURCE_DIR}/src)
target_precompile_headers(pullback_tests PRIVATE
  ${PULLBACK_COMMON_HEADERS} <filesystem> <random> <gmock/gmock.h> <gtest/gtest.h>)
target_compile_definitions(pullback_tests PRIVATE
  PULLBACK_COMMAND="$<TARGET_FILE:pullback_command>" PULLBACK_SOURCE_DIR="${PROJECT_SOURCE_DIR}"
  PULLBACK_MPIRUN="$<$<BOOL:${MPI_FOUND}>:${MPIEXEC_EXECUTABLE}>")
target_link_libraries(pullback_tests PRIVATE
  pullback::pullback absl::flat_hash_map absl::node_hash_map absl::strings Eigen3::Eigen
  GTest::gmock_main nlohmann_json::nlohmann_json onnx_proto TBB::tbb)
add_dependencies(pullback_tests pullback_command)

gtest_discover_tests(pullback_tests TEST_FILTER "*Gradcheck*" NO_PRETTY_VALUES PROPERTIES LABELS gradcheck)
gtest_discover_tests(pullback_tests TEST_FILTER "*Transform*" NO_PRETTY_VALUES PROPERTIES LABELS transforms)
gtest_discover_tests(pullback_tests TEST_FILTER "Mpi.*" PROPERTIES LABELS mpi TIMEOUT 300)
gtest_discover_tests(pullback_tests TEST_FILTER "-*Gradcheck*:*Transform*:Mpi.*" NO_PRETTY_VALUES)

function(add_example_test name expected)
  add_test(NAME Example.${name} COMMAND ${name} ${ARGN})
  set_tests_properties(Example.${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}" LABELS examples)
endfunction()

add_example_test(quickstart "y = 2 x \\+ 1\n")
add_example_test(load_text_graph "gradient: float32\\[3\\] \\[6.5, 8.5, 10.5\\]"
                 ${PROJECT_SOURCE_DIR}/examples/regression.pbtxt)
add_example_test(check_gradients "^passed")
add_example_test(fashion_mlp "test accuracy: (8[89]|9[0-9])\\.[0-9]%")
add_example_test(fit_ode "stiffness 4.000, damping 0.300")
add_example_test(newton "minimum at 1.000000 1.000000 1.000000 1.000000")
add_example_test(pinn "largest error: 0\\.00[0-9]")
add_example_test(option_greeks "all within 1% of Black-Scholes")
add_example_test(char_transformer "epoch 2/2.*sample:" ${PROJECT_SOURCE_DIR}/docs/semantics.md 2)

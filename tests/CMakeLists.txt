find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the library, so optimizing them would only slow the build.
add_compile_options(-O0)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/cuda/simulator/|/fuzz/(fuzzer|mutate)|/solvers/|/train/mpi/")
# A sanitizer brings its own allocator.
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  list(FILTER sources EXCLUDE REGEX allocation_test.cc)
endif()
add_executable(pullback_tests ${sources} ../bench/model.cc ../bench/workloads.cc
  ../bench/gpu/large_models.cc)
target_include_directories(pullback_tests PRIVATE . ../bench)
target_precompile_headers(pullback_tests PRIVATE
  ${PULLBACK_COMMON_HEADERS} <filesystem> <random> <gmock/gmock.h> <gtest/gtest.h>)
configure_file(support/paths.h.in paths.h.in @ONLY)
file(GENERATE OUTPUT paths.h INPUT ${CMAKE_CURRENT_BINARY_DIR}/paths.h.in)
target_link_libraries(pullback_tests PRIVATE
  pullback_objects GTest::gmock_main)
add_dependencies(pullback_tests pullback_command)

if(MPI_FOUND)
  add_executable(pullback_mpi_rank train/mpi/rank.cc)
  target_link_libraries(pullback_mpi_rank PRIVATE pullback MPI::MPI_CXX TBB::tbb)
  add_dependencies(pullback_tests pullback_mpi_rank)
endif()

# The tests run the code of these pages.
foreach(page cuda derivatives equations existing-code fine-tuning generated_c guide limits linear_algebra onnx precision rotations solvers statistics training)
  set(code ${CMAKE_CURRENT_BINARY_DIR}/docs/${page}.inc)
  set(text ${PROJECT_SOURCE_DIR}/docs/${page}.md)
  add_custom_command(OUTPUT ${code} DEPENDS ${text} extract_code.cmake
    COMMAND ${CMAKE_COMMAND} -DPAGE=${text} -DOUT=${code} -P ${CMAKE_CURRENT_SOURCE_DIR}/extract_code.cmake)
  list(APPEND pages ${code})
endforeach()
add_custom_target(code_of_the_docs DEPENDS ${pages})
add_dependencies(pullback_tests code_of_the_docs)
target_include_directories(pullback_tests SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

if(PULLBACK_FUZZ)
  add_subdirectory(fuzz)
endif()

gtest_discover_tests(pullback_tests TEST_FILTER "*Gradcheck*" NO_PRETTY_VALUES PROPERTIES LABELS gradcheck)
gtest_discover_tests(pullback_tests TEST_FILTER "*Transform*" NO_PRETTY_VALUES PROPERTIES LABELS transforms)
gtest_discover_tests(pullback_tests TEST_FILTER "Mpi*.*" PROPERTIES LABELS mpi TIMEOUT 300)
gtest_discover_tests(pullback_tests TEST_FILTER "LongRuns.*:LargeTensors.*" PROPERTIES LABELS long)
gtest_discover_tests(pullback_tests TEST_FILTER "-*Gradcheck*:*Transform*:Mpi*.*:LongRuns.*:LargeTensors.*:*Cuda*" NO_PRETTY_VALUES)

add_test(NAME Cuda.OnARealGpu COMMAND pullback_tests --gtest_filter=*Cuda*-CudaCalls.* --gtest_brief=1)
set_tests_properties(Cuda.OnARealGpu PROPERTIES LABELS "cuda;gpu" SKIP_REGULAR_EXPRESSION "no GPU: " TIMEOUT 3600)
if(CUDAToolkit_FOUND AND CUDA_nvrtc_LIBRARY)
  add_subdirectory(cuda)
  gtest_discover_tests(pullback_tests TEST_FILTER "*Cuda*" NO_PRETTY_VALUES PROPERTIES LABELS cuda
    ENVIRONMENT CUDA_CACHE_DISABLE=1
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/cuda)
endif()

function(add_test_of_branching name condition expected)
  add_test(NAME Real.${name} COMMAND_EXPAND_LISTS COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fsyntax-only
    "-I$<JOIN:$<TARGET_PROPERTY:pullback,INCLUDE_DIRECTORIES>,;-I>" -DCONDITION=${condition}
    -x c++ ${CMAKE_CURRENT_SOURCE_DIR}/real/branches.cc.in)
  set_tests_properties(Real.${name} PROPERTIES PASS_REGULAR_EXPRESSION "error: [^\n]*${expected}")
endfunction()

add_test_of_branching(AnIfDoesNotCompile x<1 "Write pullback::Where")
add_test_of_branching(NorDoesTheIfThatEigenMayUse "x>T(0)" UseWhereInsteadOfIf)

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
add_example_test(fit_reaction "rates 0.04 1e\\+04 3e\\+07")
add_example_test(newton "minimum at 1.000000 1.000000 1.000000 1.000000")
add_example_test(align_points "twist: 1.000000 -2.000000 0.500000 0.300000 -0.600000 0.900000")
add_example_test(linearize "1 +0 +0\n0 +1 +1\n0 +0 +1\nB =\n0.1 +0\n +0 +0\n +0 +0.4")
add_example_test(pinn "largest error: 0\\.00[0-9]")
add_example_test(option_greeks "all within 1% of Black-Scholes")
# By quadrature, the posterior means are 4.40, 3.60 and 6.21.
add_example_test(hamiltonian_monte_carlo "mean: 4\\.[34].*spread: 3\\.[56].*first effect: 6\\.[12].*acceptance: 0\\.[89]")
add_example_test(char_transformer "epoch 2/2.*sample:" ${PROJECT_SOURCE_DIR}/docs/semantics.md 2)
set(tiny ${CMAKE_CURRENT_SOURCE_DIR}/examples/language_model)
add_test(NAME Example.lora.Export COMMAND pullback_command convert ${tiny}/model.pbtxt language_model.onnx)
add_example_test(lora "after:  one two three\n one two three\n"
                 language_model.onnx ${tiny}/vocab.json ${tiny}/text.txt " one" adapters 200)
set_tests_properties(Example.lora.Export PROPERTIES FIXTURES_SETUP language_model LABELS examples)
set_tests_properties(Example.lora PROPERTIES FIXTURES_REQUIRED language_model)
add_test(NAME Example.firmware COMMAND ${PROJECT_SOURCE_DIR}/examples/firmware/run $<TARGET_FILE:write_firmware>)
set_tests_properties(Example.firmware PROPERTIES LABELS examples)

# The Python that the package manager has put NumPy in.
find_program(PULLBACK_PYTHON python3 HINTS ${CMAKE_PREFIX_PATH} /usr PATH_SUFFIXES bin NO_DEFAULT_PATH)
add_test(NAME CApi.ServesCAndNumPyOnceInstalled COMMAND
  ${CMAKE_CURRENT_SOURCE_DIR}/c_api/check ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER} ${PULLBACK_PYTHON})
set_tests_properties(CApi.ServesCAndNumPyOnceInstalled PROPERTIES LABELS package)

if(TARGET bundle_adjustment AND TARGET cart_pole_mpc)
  add_example_test(bundle_adjustment "error of [1-9][0-9]\\.[0-9] pixels, and 0\\.4[0-9] after")
  add_example_test(cart_pole_mpc "pole is 0\\.00[0-9] rad from upright, and the cart 0\\.0[0-9] m")

  add_executable(pullback_solver_tests solvers/solvers_test.cc)
  add_dependencies(pullback_solver_tests code_of_the_docs)
  target_include_directories(pullback_solver_tests PRIVATE .)
  target_include_directories(pullback_solver_tests SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_link_libraries(pullback_solver_tests PRIVATE pullback Ceres::ceres PkgConfig::ipopt GTest::gmock_main)
  gtest_discover_tests(pullback_solver_tests PROPERTIES LABELS solvers)
endif()

find_library(PULLBACK_CVODES sundials_cvodes)
if(PULLBACK_CVODES)
  add_executable(pullback_cvodes_tests solvers/cvodes_test.cc)
  target_link_libraries(pullback_cvodes_tests PRIVATE pullback ${PULLBACK_CVODES} GTest::gtest_main)
  gtest_discover_tests(pullback_cvodes_tests PROPERTIES LABELS solvers)
endif()

add_test(NAME Package.InstallsAndServesTheQuickstart COMMAND
  ${CMAKE_CURRENT_SOURCE_DIR}/package/check ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER} "${CMAKE_PREFIX_PATH}")
set_tests_properties(Package.InstallsAndServesTheQuickstart PROPERTIES LABELS package)

find_package(GTest REQUIRED)
include(GoogleTest)

# Tests spend their time in the library, so optimizing them would only slow the build.
add_compile_options(-O0)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/cuda/simulator/|/fuzz/(fuzzer|mutate)")
# A sanitizer brings its own allocator.
if(CMAKE_CXX_FLAGS MATCHES -fsanitize)
  list(FILTER sources EXCLUDE REGEX allocation_test.cc)
endif()
add_executable(pullback_tests ${sources} ../bench/model.cc ../bench/workloads.cc)
target_include_directories(pullback_tests PRIVATE . ../bench)
target_precompile_headers(pullback_tests PRIVATE
  ${PULLBACK_COMMON_HEADERS} <filesystem> <random> <gmock/gmock.h> <gtest/gtest.h>)
configure_file(support/paths.h.in paths.h.in @ONLY)
file(GENERATE OUTPUT paths.h INPUT ${CMAKE_CURRENT_BINARY_DIR}/paths.h.in)
target_link_libraries(pullback_tests PRIVATE
  pullback_objects GTest::gmock_main)
add_dependencies(pullback_tests pullback_command)

# docs_test.cc runs the code of these pages.
foreach(page cuda derivatives generated_c guide limits onnx rotations training)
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
gtest_discover_tests(pullback_tests TEST_FILTER "Mpi.*" PROPERTIES LABELS mpi TIMEOUT 300)
gtest_discover_tests(pullback_tests TEST_FILTER "LongRuns.*:LargeTensors.*" PROPERTIES LABELS long)
gtest_discover_tests(pullback_tests TEST_FILTER "-*Gradcheck*:*Transform*:Mpi.*:LongRuns.*:LargeTensors.*:*Cuda*" NO_PRETTY_VALUES)

add_test(NAME Cuda.OnARealGpu COMMAND pullback_tests --gtest_filter=*Cuda*-CudaCalls.* --gtest_brief=1)
set_tests_properties(Cuda.OnARealGpu PROPERTIES LABELS "cuda;gpu" SKIP_REGULAR_EXPRESSION "no GPU: " TIMEOUT 3600)
if(CUDAToolkit_FOUND AND CUDA_nvrtc_LIBRARY)
  add_subdirectory(cuda)
  gtest_discover_tests(pullback_tests TEST_FILTER "*Cuda*" NO_PRETTY_VALUES PROPERTIES LABELS cuda
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/cuda)
endif()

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
add_example_test(align_points "twist: 1.000000 -2.000000 0.500000 0.300000 -0.600000 0.900000")
add_example_test(pinn "largest error: 0\\.00[0-9]")
add_example_test(option_greeks "all within 1% of Black-Scholes")
add_example_test(char_transformer "epoch 2/2.*sample:" ${PROJECT_SOURCE_DIR}/docs/semantics.md 2)
add_test(NAME Example.firmware COMMAND ${PROJECT_SOURCE_DIR}/examples/firmware/run $<TARGET_FILE:write_firmware>)
set_tests_properties(Example.firmware PROPERTIES LABELS examples)

# The Python that the package manager has put NumPy in.
find_program(PULLBACK_PYTHON python3 HINTS ${CMAKE_PREFIX_PATH} /usr PATH_SUFFIXES bin NO_DEFAULT_PATH)
add_test(NAME CApi.ServesCAndNumPyOnceInstalled COMMAND
  ${CMAKE_CURRENT_SOURCE_DIR}/c_api/check ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER} ${PULLBACK_PYTHON})
set_tests_properties(CApi.ServesCAndNumPyOnceInstalled PROPERTIES LABELS package)

add_test(NAME Package.InstallsAndServesTheQuickstart COMMAND
  ${CMAKE_CURRENT_SOURCE_DIR}/package/check ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER} "${CMAKE_PREFIX_PATH}")
set_tests_properties(Package.InstallsAndServesTheQuickstart PROPERTIES LABELS package)

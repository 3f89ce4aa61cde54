# The tests find the simulator under the names of NVIDIA's three libraries.
file(GLOB sources CONFIGURE_DEPENDS simulator/*.cc)
add_library(gpu_simulator MODULE ${sources})
set_target_properties(gpu_simulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# A fortified longjmp refuses to change stacks.
target_compile_options(gpu_simulator PRIVATE -O2 -U_FORTIFY_SOURCE)
target_compile_definitions(gpu_simulator PRIVATE
  PULLBACK_REAL_NVRTC="${CUDA_nvrtc_LIBRARY}" PULLBACK_HOST_COMPILER="${CMAKE_CXX_COMPILER}"
  PULLBACK_KERNEL_HARNESS="${CMAKE_CURRENT_SOURCE_DIR}/simulator/kernel_harness.h")
target_include_directories(gpu_simulator SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(gpu_simulator PRIVATE Eigen3::Eigen ${CMAKE_DL_LIBS})
foreach(name libcuda.so.1 libnvrtc.so.${CUDAToolkit_VERSION_MAJOR} libcublas.so.${CUDAToolkit_VERSION_MAJOR})
  file(CREATE_LINK libgpu_simulator.so ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endforeach()
add_dependencies(pullback_tests gpu_simulator)

# Only these go into the GPU bundle, which all the tests would make too large.
set(parts "/(cuda|support|ops/table|bench)/|/(on_gpu|print)_test")
add_executable(pullback_gpu_tests EXCLUDE_FROM_ALL
  "$<FILTER:$<TARGET_OBJECTS:pullback_tests>,INCLUDE,pullback_tests.dir.*(${parts})>")
set_target_properties(pullback_gpu_tests PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(pullback_gpu_tests PRIVATE pullback_objects GTest::gmock_main)

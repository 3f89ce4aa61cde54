file(GLOB sources CONFIGURE_DEPENDS
  autodiff/*.cc check/*.cc compiler/*.cc graph/*.cc io/*.cc io/onnx/*.cc kernels/*.cc ops/*.cc reference/*.cc
  runtime/*.cc sparse/*.cc train/*.cc)

add_library(pullback SHARED ${sources})
add_library(pullback::pullback ALIAS pullback)
target_compile_features(pullback PUBLIC cxx_std_20)
target_compile_options(pullback PRIVATE -fno-semantic-interposition)
target_include_directories(pullback PUBLIC ${PROJECT_SOURCE_DIR}/include PRIVATE .)
target_precompile_headers(pullback PRIVATE ${PULLBACK_COMMON_HEADERS})
target_link_libraries(pullback
  PUBLIC absl::inlined_vector absl::status absl::statusor
  PRIVATE absl::flat_hash_map absl::flat_hash_set absl::node_hash_map absl::str_format
          absl::strings Eigen3::Eigen
          hwy::hwy nlohmann_json::nlohmann_json onnx_proto PkgConfig::libzip PkgConfig::sleef protobuf::libprotobuf TBB::tbb ZLIB::ZLIB ${CMAKE_DL_LIBS})
# It finds its optional components beside itself.
set_target_properties(pullback PROPERTIES BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN)
target_link_options(pullback PRIVATE LINKER:-Bsymbolic-functions)

set(schema ${PROJECT_SOURCE_DIR}/proto/pullback/graph.proto)
add_custom_command(OUTPUT pullback/graph.pb.cc pullback/graph.pb.h DEPENDS ${schema}
  COMMAND protobuf::protoc --proto_path=${PROJECT_SOURCE_DIR}/proto --cpp_out=. ${schema})
target_sources(pullback PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/pullback/graph.pb.cc)
target_include_directories(pullback SYSTEM PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

# Kernels need their short fixed loops unrolled, and never read errno.
file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cc graph/convert.cc)
set_source_files_properties(${kernel_sources} PROPERTIES
  COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>;-fno-math-errno;-Wno-ignored-attributes"
  SKIP_PRECOMPILE_HEADERS ON)

file(GLOB command_sources CONFIGURE_DEPENDS cli/*.cc)
add_executable(pullback_command ${command_sources})
set_target_properties(pullback_command PROPERTIES OUTPUT_NAME pullback)
target_compile_definitions(pullback_command PRIVATE PULLBACK_VERSION="${PROJECT_VERSION}")
target_include_directories(pullback_command PRIVATE .)
target_link_libraries(pullback_command PRIVATE pullback absl::str_format absl::strings CLI11::CLI11)

if(MPI_FOUND)
  add_library(pullback_mpi MODULE train/mpi/communicator.cc)
  target_link_libraries(pullback_mpi PRIVATE pullback MPI::MPI_CXX)
  add_dependencies(pullback_command pullback_mpi)
endif()

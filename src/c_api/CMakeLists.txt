# A library of its own, whose ABI and name outlast those of the C++ one.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(pullback_c SHARED ${sources})
add_library(pullback::c ALIAS pullback_c)
target_include_directories(pullback_c PRIVATE .. PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(pullback_c PUBLIC $<BUILD_INTERFACE:dlpack::dlpack> PRIVATE pullback absl::strings)
target_link_options(pullback_c PRIVATE LINKER:--as-needed,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(pullback_c PROPERTIES
  EXPORT_NAME c LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map INSTALL_RPATH $ORIGIN SOVERSION 1)

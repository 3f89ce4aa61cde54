set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# A parent project that names no build type should not get an engine without optimization.
add_compile_options($<$<CONFIG:>:-O2>)

# Options structs are made to be initialized in part.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# GCC 12 gives these falsely inside std::variant and absl::InlinedVector.
add_compile_options("$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-array-bounds>")
# Whether a product and a sum round once or twice is not left to the compiler: a fused plan has
# to give the bits of an unfused one.
add_compile_options(-ffp-contract=off)

# Parsing the standard library and Abseil is most of the time that a small file takes to compile.
set(PULLBACK_COMMON_HEADERS
  <algorithm> <cmath> <deque> <functional> <map> <memory> <optional> <ranges> <span> <string>
  <variant> <vector> <absl/container/flat_hash_map.h> <absl/container/inlined_vector.h>
  <absl/container/node_hash_map.h> <absl/status/statusor.h> <absl/strings/str_cat.h>)

#pragma once

#include <cstdint>

namespace pullback {

// The bytes of memory that this machine has.
int64_t PhysicalMemory();

// What is refused as too large, before time or memory is spent on it. The defaults are above real
// use. Lower them for files that you do not trust.
struct Limits {
  int64_t rank = 32;
  // Loops, branches and ONNX's functions inside one another. Each level takes some of the stack.
  int64_t nesting = 64;
  // In a graph. The compiler may expand them into ten times as many primitives.
  int64_t nodes = 4'000'000;
  // How many times its own size a .npz file may unpack to. Deflate reaches 1,032 on zeros.
  int64_t archive_expansion = 2000;
  // For the tensors of one file, and again for the working memory and outputs of one run.
  int64_t memory_bytes = PhysicalMemory();
};

}  // namespace pullback

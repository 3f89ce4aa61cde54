// Lets a host compiler build generated kernels. It includes little, since it is compiled for each
// test.
#pragma once

#include <math.h>
#include <string.h>

#include "kernel_entry.h"

// NOLINTBEGIN(*-reserved-identifier): these are CUDA's names.
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static  // Blocks run one at a time.
#define threadIdx (current->thread)
#define blockIdx (current->block)
#define __syncthreads() current->barrier()
#define __umul64hi(a, b) uint64_t((unsigned __int128)(a) * uint64_t(b) >> 64)
// NOLINTEND(*-reserved-identifier)

static const SimulatedThread* current;

static void atomicMin(unsigned* word, unsigned value) { *word = value < *word ? value : *word; }

template <typename... Parameters>
void CallWith(void (*kernel)(Parameters...), const unsigned long long* words) {
  // Braces make the arguments be taken in order.
  struct Caller {
    Caller(void (*function)(Parameters...), Parameters... arguments) { function(arguments...); }
  };
  Caller{kernel, *(const Parameters*)words++...};
}

template <typename... Parameters>
constexpr int ArityOf(void (*)(Parameters...)) {
  return sizeof...(Parameters);
}

#define EXPORT_KERNEL(name)                                                               \
  extern "C" const KernelEntry name##_entry = {                                           \
      ArityOf(name), [](const SimulatedThread* thread, const unsigned long long* words) { \
        current = thread;                                                                 \
        CallWith(name, words);                                                            \
      }};

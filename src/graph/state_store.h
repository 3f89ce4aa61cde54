#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <shared_mutex>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "graph/type.h"
#include "pullback/state.h"

namespace pullback::internal {

// The contents of a State. A tensor never moves or changes its type once it is declared, so a
// program may keep a pointer to it.
class StateStore : public std::enable_shared_from_this<StateStore> {
 public:
  // Adds the tensor that `make` returns, unless one of this name and type is there. Throws Error.
  void Declare(const std::string& name, const Type& type, absl::FunctionRef<Tensor()> make);

  // The caller holds `mutex`. Throws Error if the tensor is missing or has another type.
  Tensor& At(std::string_view name);
  Tensor& At(std::string_view name, const Type& type);

  std::shared_mutex mutex;
  std::map<std::string, Tensor, std::less<>> tensors;
  std::atomic<uint64_t> seed = 0;
  std::atomic<int64_t> step = 0;
  std::atomic<uint64_t> version = 0;  // Whoever writes a tensor raises it.
};

}  // namespace pullback::internal

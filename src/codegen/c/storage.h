// The arrays that generated C names: the caller's, the constants and those of the workspace.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "graph/node.h"

namespace pullback::internal::codegen::c99 {

// So that every index is an int32_t.
inline constexpr int64_t kMostElements = (int64_t{1} << 31) - 1;

struct Variable {
  enum Kind : uint8_t { kInput, kOutput, kConstant, kState, kNextState, kWorkspace };

  bool is_written() const { return kind == kOutput || kind == kNextState || kind == kWorkspace; }

  Kind kind;
  std::string name;  // As the user gave it.
  DType dtype;
  Extents shape;
  TensorPtr values = nullptr;  // Of a constant, or the first of the state.
  bool is_array = true;
};

// The elements of a variable from `start` on.
struct Buffer {
  int variable;
  int64_t start;
  DType dtype;
  bool is_written;
};
using BufferPtr = std::shared_ptr<const Buffer>;

class Storage {
 public:
  const std::vector<Variable>& variables() const { return variables_; }

  BufferPtr Add(Variable variable);
  // Equal constants share a variable.
  BufferPtr Constant(const TensorPtr& values);
  // Room in the workspace, which is free again once nothing points to it. The workspace has an
  // array for each dtype, since C forbids reading one type where another was declared.
  BufferPtr Reserve(DType dtype, int64_t size);

 private:
  struct Pool {
    int variable;
    std::map<int64_t, int64_t> gaps = {{0, kMostElements}};  // From a start to an end.
  };

  void Release(const Buffer& buffer, int64_t size);

  std::vector<Variable> variables_;
  absl::flat_hash_map<std::pair<DType, std::string_view>, BufferPtr> constants_;
  std::map<DType, Pool> pools_;
};

}  // namespace pullback::internal::codegen::c99

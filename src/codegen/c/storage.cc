#include "codegen/c/storage.h"

#include <algorithm>

#include "base/error.h"

namespace pullback::internal::codegen::c99 {

BufferPtr Storage::Add(Variable variable) {
  const Buffer whole = {static_cast<int>(variables_.size()), 0, variable.dtype,
                        variable.is_written()};
  variables_.push_back(std::move(variable));
  return std::make_shared<Buffer>(whole);
}

BufferPtr Storage::Constant(const TensorPtr& values) {
  const std::string_view bytes(static_cast<const char*>(values->data()), values->byte_size());
  BufferPtr& known = constants_[{values->dtype(), bytes}];
  if (known == nullptr) {
    known = Add({Variable::kConstant, "", values->dtype(), values->shape(), values});
  }
  return known;
}

BufferPtr Storage::Reserve(DType dtype, int64_t size) {
  if (!pools_.contains(dtype)) {
    pools_[dtype].variable = Add({Variable::kWorkspace, Text(dtype), dtype, {0}})->variable;
  }
  auto& [variable, gaps] = pools_[dtype];
  const auto gap = std::ranges::find_if(
      gaps, [&](const auto& each) { return each.second - each.first >= size; });
  Require(gap != gaps.end(), "the workspace would have more than ", kMostElements,
          " elements, which is the limit for C");
  const auto [start, end] = *gap;
  gaps.erase(gap);
  if (start + size < end) gaps[start + size] = end;
  variables_[variable].shape[0] = std::max(variables_[variable].shape[0], start + size);
  return {new Buffer{variable, start, dtype, true}, [this, size](const Buffer* buffer) {
            Release(*buffer, size);
            delete buffer;
          }};
}

void Storage::Release(const Buffer& buffer, int64_t size) {
  std::map<int64_t, int64_t>& gaps = pools_.at(buffer.dtype).gaps;
  const auto gap = gaps.emplace(buffer.start, buffer.start + size).first;
  if (const auto after = gaps.extract(gap->second)) gap->second = after.mapped();
  if (gap != gaps.begin() && std::prev(gap)->second == gap->first) {
    std::prev(gap)->second = gap->second;
    gaps.erase(gap);
  }
}

}  // namespace pullback::internal::codegen::c99

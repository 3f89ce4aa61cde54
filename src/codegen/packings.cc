// What a function's shapes say about lanes.
#include <algorithm>
#include <map>

#include "codegen/unroller.h"
#include "codegen/work.h"
#include "graph/function.h"

namespace pullback::internal::codegen {

DType WidestOf(const Function& function) {
  const auto is_wide = [](const Type& type) { return SizeOf(type.dtype) == 8 && SizeOf(type) > 1; };
  return AnyNode(function,
                 [&](const Node& node) { return std::ranges::any_of(node.types, is_wide); })
             ? kFloat64
             : kFloat32;
}

std::vector<Packing> PackingsToTry(const Function& function) {
  // How many elements the tries may go through in all, at some tens of nanoseconds each.
  constexpr int64_t kMostElementsTried = 150'000;
  struct Votes {
    int64_t elements = 0;
    bool ambiguous = false;
  };
  std::map<int64_t, Votes> by_size;
  int64_t elements = 1;
  AnyNode(function, [&](const Node& node) {
    const Primitive primitive = node.op->primitive;
    if (IsLeaf(primitive) || IsControlFlow(primitive) || !IsSmall(node.types[0])) return false;
    elements += 8 + SizeOf(node.types[0]);
    const Extents shape = ToExtents(node.types[0].shape);
    for (auto size = shape.begin(); size != shape.end() && !IsView(primitive); ++size) {
      if (*size == 1) continue;
      const bool again = std::find(shape.begin(), size, *size) != size;
      by_size[*size].ambiguous |= again;
      // What lanes along this axis would save. Vmap's axis comes first, and its lanes never meet.
      if (!again)
        by_size[*size].elements +=
            (size == shape.begin() ? 2 : 1) * SizeOf(node.types[0]) / *size * (*size - 1);
    }
    return false;
  });
  std::vector<std::pair<int64_t, Votes>> sizes(by_size.begin(), by_size.end());
  std::ranges::stable_sort(sizes, std::greater(),
                           [](const auto& size) { return size.second.elements; });
  if (sizes.empty()) return {{.enabled = false}};
  std::vector<Packing> packings = {{.size = sizes[0].first}, {.size = 0}, {.enabled = false}};
  if (sizes[0].second.ambiguous) packings.push_back({.size = sizes[0].first, .prefers_last = true});
  if (sizes.size() > 1) packings.push_back({.size = sizes[1].first, .prefers_last = true});
  packings.resize(std::clamp<int64_t>(kMostElementsTried / elements, 1, std::ssize(packings)));
  return packings;
}

}  // namespace pullback::internal::codegen

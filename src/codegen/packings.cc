// What a function's shapes say about lanes.
#include <algorithm>
#include <map>

#include "codegen/rounds.h"
#include "codegen/unroller.h"
#include "codegen/work.h"
#include "graph/function.h"

namespace pullback::internal::codegen {

DType WidestOf(const Function& function) {
  const auto is_wide = [](const Type& type) { return SizeOf(type.dtype) == 8 && SizeOf(type) > 1; };
  return AnyNode(function,
                 [&](const Node& node) {
                   return std::ranges::any_of(node.types, is_wide) ||
                          (IsShortCall(node) && node.types[0].dtype == kFloat64);
                 })
             ? kFloat64
             : kFloat32;
}

std::vector<Packing> PackingsToTry(const Function& function) {
  // How many elements the tries may go through in all, at some tens of nanoseconds each.
  constexpr int64_t kMostElementsTried = 150'000;
  struct Votes {
    int64_t elements = 0;
    int64_t leads = 0;  // In how many nodes of a derivative it is the first axis.
    bool ambiguous = false;
  };
  std::map<int64_t, Votes> by_size;
  int64_t elements = 1;
  int64_t derivatives = 0;
  AnyNode(function, [&](const Node& node) {
    const Primitive primitive = node.op->primitive;
    if (IsLeaf(primitive) || IsControlFlow(primitive) || !IsSmall(node.types[0])) return false;
    elements += 8 + SizeOf(node.types[0]);
    const Extents shape = ToExtents(node.types[0].shape);
    if (node.origin->derivative && !IsView(primitive)) {
      ++derivatives;
      if (!shape.empty() && shape[0] > 1) ++by_size[shape[0]].leads;
    }
    for (auto size = shape.begin(); size != shape.end() && !IsView(primitive); ++size) {
      if (*size == 1) continue;
      const bool again = std::find(shape.begin(), size, *size) != size;
      by_size[*size].ambiguous |= again;
      // What lanes along this axis would save.
      if (!again) by_size[*size].elements += SizeOf(node.types[0]) / *size * (*size - 1);
    }
    return false;
  });
  std::vector<std::pair<int64_t, Votes>> sizes(by_size.begin(), by_size.end());
  std::ranges::stable_sort(sizes, std::greater(),
                           [](const auto& size) { return size.second.elements; });
  if (sizes.empty()) return {{.elsewhere = false}};
  std::vector<Packing> packings = {{}, {.size = sizes[0].first}, {.elsewhere = false}};
  // A Jacobian's directions are the first axis of nearly all its derivative.
  const auto directions =
      std::ranges::max_element(sizes, {}, [](const auto& size) { return size.second.leads; });
  if (2 * directions->second.leads > derivatives) {
    packings = {{directions->first, false}, {directions->first}, {}, {.elsewhere = false}};
  }
  if (sizes[0].second.ambiguous) packings.push_back({.size = sizes[0].first, .prefers_last = true});
  packings.resize(std::clamp<int64_t>(kMostElementsTried / elements, 1, std::ssize(packings)));
  return packings;
}

}  // namespace pullback::internal::codegen

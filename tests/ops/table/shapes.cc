#include <algorithm>

#include "ops/array/windows.h"
#include "ops/table/table.h"

namespace pullback::table {
namespace {

Row Padding(std::string name, PadMode mode, int64_t (*source)(int64_t position, int64_t size)) {
  return {std::move(name),
          {{{3, 4}}, {{}}},
          [mode](X x) { return Pad(x[0], {1, 2}, {2, 0}, {mode, x[1]}); },
          {6, 6},
          [source](A a, I i) {
            const int64_t row = source(i[0] - 1, 3);
            const int64_t column = source(i[1] - 2, 4);
            return row < 0 || column < 0 ? a[1]() : a[0](row, column);
          }};
}

}  // namespace

Rows ShapeRows() {
  const Draw cube = {{2, 3, 4}};
  return {
      {"Reshape",
       {cube},
       [](X x) { return Reshape(x[0], {-1, 6}); },
       {4, 6},
       [](A a, I i) { return a[0].values[6 * i[0] + i[1]]; }},
      {"Reshape_of_transpose",
       {{{2, 3}}},
       [](X x) { return Reshape(Transpose(x[0]), {6}); },
       {6},
       [](A a, I i) { return a[0](i[0] % 2, i[0] / 2); }},
      {"Flatten",
       {cube},
       [](X x) { return Flatten(x[0]); },
       {2, 12},
       [](A a, I i) { return a[0](i[0], i[1] / 4, i[1] % 4); }},
      {"Squeeze",
       {{{2, 1, 4}}},
       [](X x) { return Squeeze(x[0], 1); },
       {2, 4},
       [](A a, I i) { return a[0](i[0], 0, i[1]); }},
      {"Unsqueeze",
       {{{2, 4}}},
       [](X x) { return Unsqueeze(x[0], -1); },
       {2, 4, 1},
       [](A a, I i) { return a[0](i[0], i[1]); }},
      {"Transpose",
       {cube},
       [](X x) { return Transpose(x[0], {1, 2, 0}); },
       {3, 4, 2},
       [](A a, I i) { return a[0](i[2], i[0], i[1]); }},
      {"MoveAxis",
       {cube},
       [](X x) { return MoveAxis(x[0], -1, 0); },
       {4, 2, 3},
       [](A a, I i) { return a[0](i[1], i[2], i[0]); }},
      {"Broadcast",
       {{{3, 1}}},
       [](X x) { return Broadcast(x[0], {2, 3, 4}); },
       {2, 3, 4},
       [](A a, I i) { return a[0].At(i); }},
      {"Stretch",
       {{{3, 1}}},
       [](X x) { return Apply("Stretch", {x[0]}, {{"axis", 1}, {"size", 4}}); },
       {3, 4},
       [](A a, I i) { return a[0].At(i); }},

      {"Slice",
       {{{2, 9}}},
       [](X x) { return Slice(x[0], {.axis = 1, .start = 1, .stop = -1, .step = 3}); },
       {2, 3},
       [](A a, I i) { return a[0](i[0], 1 + 3 * i[1]); }},
      {"Slice_backwards",
       {{{7, 2}}},
       [](X x) { return Slice(x[0], {.start = 100, .step = -2}); },
       {4, 2},
       [](A a, I i) { return a[0](6 - 2 * i[0], i[1]); }},
      {"Slice_overlapping",
       {{{6}}},
       [](X x) {
         return Slice(x[0], {.start = 2}) * Slice(x[0], {.stop = 4}) +
                Slice(x[0], {.start = 1, .stop = 5});
       },
       {4},
       [](A a, I i) { return a[0](i[0] + 2) * a[0](i[0]) + a[0](i[0] + 1); }},
      {"Narrow",
       {cube},
       [](X x) { return Narrow(x[0], 2, 1, 2); },
       {2, 3, 2},
       [](A a, I i) { return a[0](i[0], i[1], i[2] + 1); }},
      {"NarrowGrad",
       {{{3}}},
       [](X x) { return Apply("NarrowGrad", {x[0]}, {{"start", 5}, {"step", -2}, {"length", 7}}); },
       {7},
       [](A a, I i) { return i[0] % 2 == 1 ? a[0]((5 - i[0]) / 2) : 0; }},
      {"Select",
       {cube},
       [](X x) { return Select(x[0], 1, -1); },
       {2, 4},
       [](A a, I i) { return a[0](i[0], 2, i[1]); }},
      {"Reverse",
       {cube},
       [](X x) { return Reverse(x[0], -1); },
       {2, 3, 4},
       [](A a, I i) { return a[0](i[0], i[1], 3 - i[2]); }},
      {"UpdateSlice",
       {{{2, 7}}, {{3}}},
       [](X x) { return UpdateSlice(x[0], x[1], {.axis = 1, .start = 1, .step = 2}); },
       {2, 7},
       [](A a, I i) { return i[1] % 2 == 1 ? a[1](i[1] / 2) : a[0].At(i); }},
      {"Split",
       {{{2, 5}}},
       [](X x) {
         const Values parts = Split(x[0], 1, {2, 1, 2});
         return parts[0] * parts[2];
       },
       {2, 2},
       [](A a, I i) { return a[0].At(i) * a[0](i[0], i[1] + 3); }},
      {"Windows",
       {{{8, 2}}},
       [](X x) { return Windows(x[0], 0, 3, {.step = 2, .dilation = 2}); },
       {2, 3, 2},
       [](A a, I i) { return a[0](2 * i[0] + 2 * i[1], i[2]); }},
      {"Patches",
       {{{2, 5, 4, 2}}},
       [](X x) { return internal::Patches(x[0], {1, {2, 2}, {{.step = 2}, {.dilation = 2}}}); },
       {2, 2, 2, 2, 2, 2},
       [](A a, I i) { return a[0](i[0], 2 * i[1] + i[3], i[2] + 2 * i[4], i[5]); }},
      {"OverlapAdd",
       {{{3, 4, 2}}},
       [](X x) { return OverlapAdd(x[0], 0, 9, {.step = 2}); },
       {9, 2},
       [](A a, I i) {
         return Total(12, [&](int64_t k) {
           return 2 * (k / 4) + k % 4 == i[0] ? a[0](k / 4, k % 4, i[1]) : 0;
         });
       }},

      {"Concat",
       {{{2, 3}}, {{2, 1}}},
       [](X x) { return Concat({x[0], x[1], x[0]}, -1); },
       {2, 7},
       [](A a, I i) { return i[1] == 3 ? a[1](i[0], 0) : a[0](i[0], i[1] % 4); }},
      {"Stack",
       {{{2, 3}}, {{2, 3}}},
       [](X x) { return Stack(x, 1); },
       {2, 2, 3},
       [](A a, I i) { return a[i[1]](i[0], i[2]); }},
      {"Tile",
       {{{2, 3}}},
       [](X x) { return Tile(x[0], {2, 3}); },
       {4, 9},
       [](A a, I i) { return a[0](i[0] % 2, i[1] % 3); }},
      Padding("Pad", PadMode::kConstant, [](int64_t p, int64_t size) { return p < size ? p : -1; }),
      Padding("Pad_reflect", PadMode::kReflect,
              [](int64_t p, int64_t size) { return p < size ? std::abs(p) : 2 * size - 2 - p; }),
      Padding("Pad_edge", PadMode::kEdge,
              [](int64_t p, int64_t size) { return std::clamp<int64_t>(p, 0, size - 1); }),
  };
}

}  // namespace pullback::table

#include "ops/table/table.h"

namespace pullback::table {
namespace {

int64_t Wrapped(double index, int64_t size) { return (static_cast<int64_t>(index) + size) % size; }

// The sum of the first `count` terms that land here.
double Landed(int64_t count, const std::function<bool(int64_t)>& lands, const Term& term) {
  return Total(count, [&](int64_t k) { return lands(k) ? term(k) : 0; });
}

}  // namespace

Rows IndexRows() {
  return {
      {"Gather",
       {{{2, 4, 3}}, Integers({5, 2}, -4, 4)},
       [](X x) { return Gather(x[0], x[1], 1); },
       {2, 5, 2, 3},
       [](A a, I i) { return a[0](i[0], Wrapped(a[1](i[1], i[2]), 4), i[3]); }},
      {"Gather_int32",
       {{{4}}, {{6}, 0, 4, kInt32}},
       [](X x) { return Gather(x[0], x[1]); },
       {6},
       [](A a, I i) { return a[0](a[1].At(i)); }},
      {"Gather_literal",
       {{{4, 3}}},
       [](X x) { return Gather(x[0], 2); },
       {3},
       [](A a, I i) { return a[0](2, i[0]); }},
      {"ScatterAdd",
       {{{2, 4}}, Integers({6}, -4, 4), {{2, 6}}},
       [](X x) { return ScatterAdd(x[0], x[1], x[2], 1); },
       {2, 4},
       [](A a, I i) {
         return a[0].At(i) + Landed(
                                 6, [&](int64_t k) { return Wrapped(a[1](k), 4) == i[1]; },
                                 [&](int64_t k) { return a[2](i[0], k); });
       }},
      {"GatherAlong",
       {{{4, 3}}, Integers({5, 3}, 0, 4)},
       [](X x) { return GatherAlong(x[0], x[1], 0); },
       {5, 3},
       [](A a, I i) { return a[0](a[1].At(i), i[1]); }},
      {"ScatterAddAlong",
       {{{4, 3}}, Integers({5, 3}, 0, 4), {{5, 3}}},
       [](X x) { return ScatterAddAlong(x[0], x[1], x[2], 0); },
       {4, 3},
       [](A a, I i) {
         return a[0].At(i) + Landed(
                                 5, [&](int64_t k) { return Wrapped(a[1](k, i[1]), 4) == i[0]; },
                                 [&](int64_t k) { return a[2](k, i[1]); });
       }},
      {"GatherNd",
       {{{3, 4, 5}}, Integers({6, 2}, -3, 3)},
       [](X x) { return GatherNd(x[0], x[1]); },
       {6, 5},
       [](A a, I i) { return a[0](Wrapped(a[1](i[0], 0), 3), Wrapped(a[1](i[0], 1), 4), i[1]); },
       false},
      {"ScatterAddNd",
       {{{3, 4}}, Integers({9, 2}, 0, 3), {{9}}},
       [](X x) { return ScatterAddNd(x[0], x[1], x[2]); },
       {3, 4},
       [](A a, I i) {
         const auto lands = [&](int64_t k) {
           return Wrapped(a[1](k, 0), 3) == i[0] && Wrapped(a[1](k, 1), 4) == i[1];
         };
         return a[0].At(i) + Landed(9, lands, [&](int64_t k) { return a[2](k); });
       },
       false},
      {"SegmentSum",
       {{{6, 2}}, Integers({6}, 0, 3)},
       [](X x) { return SegmentSum(x[0], x[1], 4); },
       {4, 2},
       [](A a, I i) {
         return Landed(
             6, [&](int64_t k) { return Wrapped(a[1](k), 4) == i[0]; },
             [&](int64_t k) { return a[0](k, i[1]); });
       }},
      {"OneHot",
       {Integers({2, 3}, 0, 4)},
       [](X x) { return OneHot(x[0], 4); },
       {2, 3, 4},
       [](A a, I i) { return Wrapped(a[0](i[0], i[1]), 4) == i[2]; }},
      {"DynamicSlice",
       {{{2, 7}}, Integers({}, 1, 5)},
       [](X x) { return DynamicSlice(x[0], 1, x[1], 3); },
       {2, 3},
       [](A a, I i) { return a[0](i[0], Wrapped(a[1](), 7) + i[1]); }},
      {"DynamicUpdateSlice",
       {{{7, 2}}, {{3, 2}}, Integers({}, 1, 5)},
       [](X x) { return DynamicUpdateSlice(x[0], x[1], 0, x[2]); },
       {7, 2},
       [](A a, I i) {
         const int64_t offset = i[0] - Wrapped(a[2](), 7);
         return offset >= 0 && offset < 3 ? a[1](offset, i[1]) : a[0].At(i);
       }},
      {"DynamicUpdateSlice_inPlace",
       {{{2, 17, 4}}, {{2, 2, 4}}, Integers({}, 1, 15)},
       [](X x) { return DynamicUpdateSlice(x[0], x[1], 1, x[2]); },
       {2, 17, 4},
       [](A a, I i) {
         const int64_t offset = i[1] - Wrapped(a[2](), 17);
         return offset >= 0 && offset < 2 ? a[1](i[0], offset, i[2]) : a[0].At(i);
       }},
      {"WriteRows",
       {{{3, 7, 2}}, {{3, 4, 2}}, Integers({3}, 0, 4)},
       [](X x) { return Apply("WriteRows", {x[0], x[1], x[2]}); },
       {3, 7, 2},
       [](A a, I i) {
         const int64_t offset = i[1] - Wrapped(a[2](i[0]), 7);
         return offset >= 0 && offset < 4 ? a[1](i[0], offset, i[2]) : a[0].At(i);
       }},
      {"Unwritten",
       {{{1, 3}}, Integers({}, 0, 30)},
       [](X x) {
         const Value table =
             Leaf(x, "Unwritten", {{"dtype", x[0].dtype()}, {"shape", Shape{30, 3}}});
         return Gather(DynamicUpdateSlice(table, x[0], 0, x[1]), x[1]);
       },
       {3},
       [](A a, I i) { return a[0](0, i[0]); }},
      {"GatherRows",
       {{{2, 4, 3}}, Integers({2, 5}, 0, 4)},
       [](X x) { return Apply("GatherRows", {x[0], x[1]}); },
       {2, 5, 3},
       [](A a, I i) { return a[0](i[0], a[1](i[0], i[1]), i[2]); }},
      {"ScatterAddRows",
       {{{2, 5, 3}}, Integers({2, 5}, 0, 4)},
       [](X x) { return Apply("ScatterAddRows", {x[0], x[1]}, {{"count", 4}}); },
       {2, 4, 3},
       [](A a, I i) {
         return Landed(
             5, [&](int64_t k) { return Wrapped(a[1](i[0], k), 4) == i[1]; },
             [&](int64_t k) { return a[0](i[0], k, i[2]); });
       }},
  };
}

}  // namespace pullback::table

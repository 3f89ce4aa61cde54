#pragma once

#include <deque>
#include <map>

#include "support/strewn.h"

namespace pullback {

struct ExactOptions {
  std::vector<int64_t> rows;   // The first axis has one of these sizes,
  std::vector<int64_t> sides;  // and the other two have these.
  int most_carries = 0;        // 0 leaves out loops and branches.
  bool state = false;
  bool derivatives = false;  // Adds them to the outputs. They may round, so they are in float64.
};

// A seeded graph in all arithmetic dtypes, whose values are small whole numbers or not finite. No
// order of evaluation rounds them, so it may compare, branch and index freely, and every way to run
// it must give the very same numbers.
class ExactGraph {
 public:
  ExactGraph(uint64_t seed, ExactOptions options);

  Graph graph;
  Values outputs;
  std::vector<Feed> feeds;
  std::map<std::string, Value> updates;  // The next value of each variable.
  Value updating;                        // Carries those updates.

 private:
  struct Term {
    Value value;
    double bound;  // Of its finite magnitudes.
  };

  int64_t Below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Below(std::ssize(choices))];
  }
  void AddDerivatives();
  Extents AnyShape();
  int64_t SizeBeside(const Extents& shape);  // For one more axis.
  DType AnyDType() { return Pick(dtypes_); }
  int64_t AxisOf(const Extents& shape) { return Below(std::ssize(shape)); }

  // These all give a value of the dtype and shape, which is at most `depth` new steps deep.
  Term Make(DType dtype, const Extents& shape, int depth);
  Term Leaf(DType dtype, const Extents& shape);
  Term Arithmetic(DType dtype, const Extents& shape, int depth);
  Term Function(DType dtype, const Extents& shape, int depth);
  Term Rearranged(DType dtype, const Extents& shape, int depth);
  Term Reduced(DType dtype, const Extents& shape, int depth);
  Term Indexed(DType dtype, const Extents& shape, int depth);
  Term Controlled(DType dtype, const Extents& shape, int depth);

  Term Partner(DType dtype, Extents shape, int depth);
  Value Condition(const Extents& shape, int depth);
  Value Indices(const Extents& shape, int64_t size, int depth);
  Term Converted(Term x, DType dtype) const;
  static Term Within(Term x, double bound);
  // Values of the same types as `carries`, and then as `more`, made from those and `rows`.
  Values Body(const Values& carries, const Values& rows = {}, const Values& more = {});

  std::mt19937_64 random_;
  ExactOptions options_;
  Extents sizes_;
  std::vector<DType> dtypes_;
  bool finite_;
  int nesting_ = 0;
  int blocks_left_ = 4;
  std::deque<Strewn> memory_;
  Values inputs_;
  std::vector<Term> pool_;
};

}  // namespace pullback

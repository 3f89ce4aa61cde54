#include "train/passes.h"

#include "ops/rules.h"
#include "pullback/ops/slice.h"
#include "train/training_graph.h"

namespace pullback::internal {

Passes::Passes(const Graph& graph, const SplitBatch& split, const Values& afterwards,
               const Values& in_last_pass, const CompileOptions& options)
    : inputs_(graph.inputs()), size_input_(split.size_input), is_first_(split.is_first) {
  if (size_input_) feeds_.emplace_back(size_input_->first, size_input_->second);
  const std::vector<int> deadlines = split.Deadlines(afterwards, in_last_pass);
  int count = 1;
  for (const int deadline : deadlines) count = std::max(count, deadline);
  for (int deadline = count; deadline > 0; --deadline) {
    Values parts = {Full(graph.builder(), {kFloat64, {0}}, 0)};  // There may be no others.
    Values totals;
    for (size_t i = 0; i < deadlines.size(); ++i) {
      if (deadlines[i] != deadline) continue;
      parts.push_back(Reshape(split.sums[i].part, {-1}));
      totals.push_back(split.sums[i].total);
    }
    last_parts_ = Concat(parts, 0);
    if (deadline > 1) early_.push_back(Unwrap(Compile(graph, {last_parts_}, options)));
    const double* next = totals_.emplace_back(last_parts_.dim(0).size()).data();
    for (const Value total : totals) {
      const Extents shape = ToExtents(total.shape());
      feeds_.emplace_back(total, TensorView(kFloat64, next, shape, RowMajorStrides(shape)));
      next += ElementCount(shape);
    }
  }
}

void Passes::Clear() {
  for (std::vector<double>& totals : totals_) std::ranges::fill(totals, 0);
}

void Passes::RunEarly(size_t pass, const std::vector<Feed>& feeds) {
  std::vector<double> parts(totals_[pass].size());
  RequireOk(early_[pass].RunInto(feeds, {parts}));
  AddParts(pass, parts);
}

void Passes::AddParts(size_t pass, std::span<const double> parts) {
  std::ranges::transform(totals_[pass], parts, totals_[pass].begin(), std::plus());
}

std::vector<Feed> Passes::Feeds(const NamedTensors& batch, bool is_first) const {
  static constexpr std::array kBools = {false, true};
  std::vector<Feed> feeds = FeedsFor(inputs_, batch);
  feeds.insert(feeds.end(), feeds_.begin(), feeds_.end());
  if (is_first_.ok()) feeds.emplace_back(is_first_, TensorView(&kBools[is_first ? 1 : 0], {}));
  return feeds;
}

}  // namespace pullback::internal

#include "train/passes.h"

#include "graph/stateful.h"
#include "ops/rules.h"
#include "train/training_graph.h"

namespace pullback::internal {

Passes::Passes(const Graph& graph, const SplitBatch& split, const Values& afterwards,
               const Values& in_last_pass)
    : state_(graph.state()),
      totals_(state_),
      inputs_(graph.inputs()),
      size_input_(split.size_input),
      is_first_(split.is_first),
      starts_(AddHiddenInput(graph.builder(), {kBool})) {
  const std::vector<int> deadlines = split.Deadlines(afterwards, in_last_pass);
  int count = 1;
  for (const int deadline : deadlines) count = std::max(count, deadline);
  sums_.resize(count);
  for (size_t i = 0; i < deadlines.size(); ++i) {
    if (deadlines[i] == 0) continue;
    totals_.Hold(sums_[count - deadlines[i]].emplace_back(split.sums[i]).total);
  }
}

Value Passes::Adding(size_t pass) const {
  std::vector<Update> updates;
  for (const auto& [part, total] : sums_[pass]) updates.push_back({total, Added(total, part)});
  return WithUpdates(Full(*starts_.builder(), {kFloat64}, 0), updates);
}

Value Passes::Added(Value total, Value part) const { return Where(starts_, part, total + part); }

std::vector<Feed> Passes::Feeds() const {
  if (!size_input_) return {};
  return {Feed(size_input_->first, size_input_->second)};
}

std::vector<Feed> Passes::Feeds(const NamedTensors& batch, bool starts, int rank) const {
  static constexpr std::array kBools = {false, true};
  std::vector<Feed> feeds = FeedsFor(inputs_, batch);
  if (size_input_) feeds.emplace_back(size_input_->first, size_input_->second);
  if (is_first_.ok()) feeds.emplace_back(is_first_, kBools[starts && rank == 0 ? 1 : 0]);
  feeds.emplace_back(starts_, kBools[starts ? 1 : 0]);
  return feeds;
}

double Passes::SumOverRanks(size_t pass, const Team& team, double examples, absl::Status status) {
  std::vector<double> numbers;
  for (const auto& [part, total] : sums_[pass]) {
    absl::StatusOr<Tensor> own = state_.Get(LeafName(NodeOf(total)));
    status.Update(own.status());
    if (!own.ok() || examples == 0) own = Tensor(kFloat64, ToExtents(total.shape()));
    std::ranges::copy(own->values<double>(), std::back_inserter(numbers));
  }
  numbers.push_back(examples);
  numbers = team.SumUnlessFailed(std::move(numbers), status);
  for (const double* next = numbers.data(); const auto& [part, total] : sums_[pass]) {
    const Extents shape = ToExtents(total.shape());
    RequireOk(state_.Set(LeafName(NodeOf(total)), {kFloat64, next, shape, RowMajorStrides(shape)}));
    next += ElementCount(shape);
  }
  return numbers.back();
}

}  // namespace pullback::internal

#pragma once

#include <atomic>

#include "graph/builder.h"
#include "pullback/program.h"
#include "train/team.h"

namespace pullback::internal {

// Sums gradients over the ranks, in buckets. Where it can, a thread sums each bucket while the
// backward pass fills the next. The buckets and their order follow from the graph alone, so timing
// changes no bit. Throws Error.
class GradientExchange {
 public:
  GradientExchange(Value loss, const Values& parameters, const Team& team,
                   const CompileOptions& options);

  // What a program must compute to fill the buckets, and where those outputs go.
  Values Sending(const Values& gradients) const;
  std::vector<MutableTensorView> outputs();
  // For a rank that has no gradients.
  void FillWithZeros();
  // Sums the buckets that `fill` fills. Since other ranks wait for them, it sums the rest too.
  void Sum(absl::FunctionRef<void()> fill);

  // An input for the sum of each parameter's gradient, and what to feed them.
  const Values& sums() const { return sums_; }
  void AddFeeds(std::vector<Feed>& feeds) const;

 private:
  struct Bucket {
    std::vector<size_t> members;  // Among the parameters.
    Tensor elements;
  };

  void MakeBuckets(Value loss, const Values& parameters);
  void Fill(int bucket, std::span<const TensorView> gradients);
  void NoteFilled(int count);

  Team team_;
  std::vector<Bucket> buckets_;
  std::map<size_t, MutableTensorView> places_;  // For each parameter, in its bucket.
  Values sums_;
  bool overlaps_ = false;
  OpDef send_;
  int32_t last_token_ = 0;
  std::atomic<int> filled_ = 0;
};

}  // namespace pullback::internal

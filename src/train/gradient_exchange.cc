#include "train/gradient_exchange.h"

#include <cstring>
#include <future>
#include <numeric>

#include "absl/cleanup/cleanup.h"
#include "train/transients.h"

namespace pullback::internal {
namespace {

// The last bucket's sum cannot be hidden, and each costs a few round trips.
constexpr int64_t kBucketsWanted = 16;
constexpr int64_t kFewestBucketBytes = 256 << 10;
constexpr int64_t kMostBucketBytes = 16 << 20;

// A gradient is whole once the backward pass is back at the node where its parameter first meets
// the data.
std::vector<size_t> InOrderOfBackwardPass(Value loss, const Values& parameters) {
  const std::deque<Node>& nodes = loss.builder()->nodes();
  const int count = loss.id().node + 1;
  std::vector<bool> reads_data;
  for (const Node& node : nodes) {
    reads_data.push_back(node.op->primitive == Primitive::kInput ||
                         std::ranges::any_of(node.operands, [&](ValueId id) -> bool {
                           return reads_data[id.node];
                         }));
  }
  std::vector<int> meets_data(nodes.size(), count);
  for (int node = count; node-- > 0;) {
    for (const ValueId id : nodes[node].operands) {
      meets_data[id.node] =
          std::min(meets_data[id.node], reads_data[node] ? node : meets_data[node]);
    }
  }
  std::vector<size_t> order(parameters.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return meets_data[parameters[i].id().node]; });
  return order;
}

int64_t BytesIn(Value value) { return TypeOf(value).Bytes().size(); }

}  // namespace

GradientExchange::GradientExchange(Value loss, const Values& parameters, const Team& team,
                                   const CompileOptions& options)
    : team_(team) {
  MakeBuckets(loss, parameters);
  for (const Value parameter : parameters) {
    sums_.push_back(AddHiddenInput(*loss.builder(), TypeOf(parameter)));
  }
  // A GPU would have to stop for each bucket, and check_finite looks only at what a run returns.
  overlaps_ = buckets_.size() > 1 && team.allows_any_thread() && options.device == "cpu" &&
              !options.check_finite;
  // After a bucket's gradients it takes the result of the Send before it, to keep their order.
  send_ = {.name = "Send",
           .arity = {1, Arity::kAny},
           .attributes = {{"bucket", AttributeKind::kInt}},
           .traits = {Trait::kSends},
           .primitive = Primitive::kHostKernel,
           .infer = [](const Call&) { return Type{kInt32}; },
           .kernel =
               [this](const Attributes& attributes, std::span<const TensorView> operands,
                      std::span<const MutableTensorView> results) {
                 Fill(static_cast<int>(attributes.Int("bucket")), operands);
                 *static_cast<int32_t*>(results[0].data()) = 0;
               },
           .kernel_takes_rows = false};
}

void GradientExchange::MakeBuckets(Value loss, const Values& parameters) {
  int64_t total = 0;
  for (const Value parameter : parameters) total += BytesIn(parameter);
  const int64_t enough = std::clamp(total / kBucketsWanted, kFewestBucketBytes, kMostBucketBytes);
  std::vector<int64_t> bytes;
  for (const size_t i : InOrderOfBackwardPass(loss, parameters)) {
    if (buckets_.empty() || bytes.back() >= enough ||
        parameters[buckets_.back().members[0]].dtype() != parameters[i].dtype()) {
      buckets_.emplace_back();
      bytes.push_back(0);
    }
    buckets_.back().members.push_back(i);
    bytes.back() += BytesIn(parameters[i]);
  }
  for (size_t k = 0; auto& [members, elements] : buckets_) {
    const DType dtype = parameters[members[0]].dtype();
    elements = Tensor(dtype, {bytes[k++] / SizeOf(dtype)});
    for (auto* next = static_cast<std::byte*>(elements.data()); const size_t i : members) {
      const Extents shape = ToExtents(parameters[i].shape());
      places_.try_emplace(i, dtype, next, shape, RowMajorStrides(shape));
      next += BytesIn(parameters[i]);
    }
  }
}

Values GradientExchange::Sending(const Values& gradients) const {
  if (!overlaps_) return gradients;
  Values token;
  for (int64_t index = 0; const Bucket& bucket : buckets_) {
    Values operands;
    for (const size_t i : bucket.members) operands.push_back(gradients[i]);
    operands.insert(operands.end(), token.begin(), token.end());
    token = gradients[0].builder()->Add(send_, operands, {{"bucket", index++}});
  }
  return token;
}

std::vector<MutableTensorView> GradientExchange::outputs() {
  if (overlaps_) return {&last_token_};
  const auto places = std::views::values(places_);
  return {places.begin(), places.end()};
}

void GradientExchange::Fill(int bucket, std::span<const TensorView> gradients) {
  for (size_t k = 0; const size_t i : buckets_[bucket].members) {
    const TensorView& gradient = gradients[k++];
    std::copy_n(static_cast<const std::byte*>(gradient.data()),
                gradient.size() * SizeOf(gradient.dtype()),
                static_cast<std::byte*>(places_.at(i).data()));
  }
  NoteFilled(bucket + 1);
}

void GradientExchange::NoteFilled(int count) {
  filled_ = count;
  filled_.notify_one();
}

void GradientExchange::FillWithZeros() {
  for (Bucket& bucket : buckets_) {
    std::memset(bucket.elements.data(), 0, bucket.elements.byte_size());
  }
}

void GradientExchange::Sum(absl::FunctionRef<void()> fill) {
  filled_ = 0;
  std::future<void> summing =
      std::async(overlaps_ ? std::launch::async : std::launch::deferred, [&] {
        for (int done = 0; done < std::ssize(buckets_); ++done) {
          filled_.wait(done);
          team_.Sum(buckets_[done].elements);
        }
      });
  {
    const absl::Cleanup release = [&] { NoteFilled(static_cast<int>(buckets_.size())); };
    fill();
  }
  summing.get();
}

void GradientExchange::AddFeeds(std::vector<Feed>& feeds) const {
  for (const auto& [i, place] : places_) feeds.emplace_back(sums_[i], place);
}

}  // namespace pullback::internal

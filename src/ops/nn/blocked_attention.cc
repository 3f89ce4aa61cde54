#include "ops/nn/blocked_attention.h"

#include <bit>
#include <limits>

#include "base/round_up.h"
#include "ops/rules.h"
#include "pullback/ops/math.h"
#include "pullback/ops/matrix.h"
#include "pullback/ops/slice.h"

namespace pullback::internal {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
// Exporters mask with the lowest finite number. A key this far below another has a weight of 0.
constexpr double kNegligibleBias = -1e30;
// With fewer, a tile of whole rows of scores is as fast.
constexpr int64_t kFewestQueries = 32;
constexpr int64_t kFewestKeys = 128;
// Heads are cut into parts until there are this many, of this many blocks at least.
constexpr int64_t kWantedParts = 32;
constexpr int64_t kFewestBlocksInPart = 4;

OpDef KernelOp(std::string name, decltype(OpDef::infer) infer) {
  return {.name = std::move(name),
          .arity = {3, 7},
          .attributes = {{"causal", false}, {"parts", 1}, {"key_repeats", 1}, {"bias_repeats", 1}},
          .primitive = Primitive::kHostKernel,
          .infer = std::move(infer)};
}

const OpDef& ForwardOp() {
  static const OpDef kOp = KernelOp("Attention", [](const Call& c) {
    const Dim& heads = c[0].dim(0);
    return Types{{c[0].dtype(), {heads, c[0].dim(1), c[2].dim(2)}},
                 {c[0].dtype(), {heads, 2, c[0].dim(1)}}};
  });
  return kOp;
}

const OpDef& BackwardOp() {
  static const OpDef kOp = KernelOp("AttentionGrad", [](const Call& c) {
    const auto terms = [&](Value x) {
      return Type{x.dtype(), Replaced(x.shape(), 0, {c[0].dim(0), c.attributes.Int("parts")})};
    };
    return Types{TypeOf(c[0]), terms(c[1]), terms(c[2])};
  });
  return kOp;
}

// Matrices that runs of heads share.
struct Shared {
  // `own` is 1 along the axes of the batch in which they repeat.
  Shared(Shape own, const Shape& batch) : shape(std::move(own)) {
    const auto varies = [](const Dim& size) { return size != 1; };
    const int64_t first = std::ranges::find_if(shape, varies) - shape.begin();
    const int64_t end = shape.rend() - std::find_if(shape.rbegin(), shape.rend(), varies);
    for (int64_t axis = first; axis < end; ++axis) shape[axis] = batch[axis];
    repeats = SizeOfAxes(batch, end, std::ssize(batch)).size();
  }

  // [count, rows, columns].
  Value Stacked(Value x) const {
    const Shape matrix = {x.dim(-2), x.dim(-1)};
    return Reshape(Broadcast(x, Joined(shape, matrix)), Joined({ElementCount(shape)}, matrix));
  }

  Shape shape;
  int64_t repeats;
};

// The bias and its kinds, from [count, queries or 1, keys].
Values BiasInBlocks(Value bias, bool causal) {
  const int64_t rows = bias.dim(1).size();
  const int64_t blocks = DivideUp(rows, kAttentionQueries);
  const Shape whole = Replaced(bias.shape(), 1, {blocks * kAttentionQueries});
  const Value padded = rows == 1
                           ? Broadcast(bias, whole)
                           : Pad(bias, {0, 0, 0}, {0, whole[1] - rows, 0}, {.fill = -kInfinity});
  const Value b = MatrixTranspose(Reshape(padded, Replaced(whole, 1, {blocks, kAttentionQueries})));
  Value hidden = b == -kInfinity;
  // The largest bias of a causal row may be that of a key which it does not see.
  if (!causal) hidden = hidden | (b - Max(b, {{2}, true}) < kNegligibleBias);
  const auto kind = [&](BiasKind k) { return Full(*b.builder(), {kInt32, {}}, k); };
  return {b, Where(All(hidden, {{3}}), kind(kHidesKey),
                   Where(All(b == 0, {{3}}), kind(kAddsNothing), kind(kAdds)))};
}

class Blocked {
 public:
  explicit Blocked(const Attending& a) : builder_(*a.queries.builder()), heads_(a.batch, a.batch) {
    const auto batch_of = [&](Value x) { return BatchOf(InRank(x, std::ssize(a.batch) + 2)); };
    Shape of_keys = batch_of(a.keys);
    for (size_t axis = 0; const Dim& size : batch_of(a.values)) {
      if (size != 1) of_keys[axis] = size;
      ++axis;
    }
    const Shared keys(of_keys, a.batch);
    arrays_ = {heads_.Stacked(a.queries), keys.Stacked(a.keys), keys.Stacked(a.values)};
    attributes_ = {{"causal", a.causal}, {"parts", Parts()}, {"key_repeats", keys.repeats}};
    if (!a.bias.ok()) return;
    const Shared biases(batch_of(a.bias), a.batch);
    const Value each_key =
        Broadcast(a.bias, Replaced(a.bias.shape(), a.bias.rank() - 1, {a.keys.dim(-2)}));
    bias_ = BiasInBlocks(biases.Stacked(each_key), a.causal);
    attributes_.Set("bias_repeats", biases.repeats);
  }

  Value Outputs() const { return Unstacked(Forward()[0]); }

  Values Cotangents(Value cotangent) const {
    const Values forward = Forward();
    const Value g = heads_.Stacked(cotangent);
    // A query whose cotangent is 0 gets weights of 0, whatever it holds.
    const Value used = Any(g != 0, {{2}, true});
    const auto if_used = [&](Value row, double otherwise) {
      return Where(MatrixTranspose(used), row, otherwise);
    };
    const Value statistics = Concat(
        {if_used(Narrow(forward[1], 1, 0, 1), kInfinity), if_used(Narrow(forward[1], 1, 1, 1), 0),
         if_used(MatrixTranspose(Sum(g * forward[0], {{2}, true})), 0)},
        1);
    // A query that sees a NaN key has a NaN scale, so the key itself is not needed to tell.
    const Value keys = Where(IsNan(arrays_[1]), 0, arrays_[1]);
    const Values terms =
        Add(BackwardOp(), {Where(used, arrays_[0], 0), keys, arrays_[2], g, statistics});
    return {Unstacked(terms[0]), Unstacked(Sum(terms[1], {{1}})), Unstacked(Sum(terms[2], {{1}}))};
  }

 private:
  int64_t Parts() const {
    const auto wanted = static_cast<uint64_t>(DivideUp(kWantedParts, arrays_[0].dim(0).size()));
    const int64_t most = arrays_[0].dim(1).size() / (kFewestBlocksInPart * kAttentionQueries);
    return static_cast<int64_t>(
        std::min(std::bit_ceil(wanted), std::bit_floor(std::max<uint64_t>(most, 1))));
  }

  Values Add(const OpDef& op, Values operands) const {
    operands.insert(operands.end(), bias_.begin(), bias_.end());
    return builder_.Add(op, operands, attributes_);
  }

  Values Forward() const { return Add(ForwardOp(), arrays_); }
  Value Unstacked(Value x) const { return Reshape(x, Replaced(x.shape(), 0, heads_.shape)); }

  Builder& builder_;
  Shared heads_;
  Values arrays_;  // The queries, keys and values.
  Values bias_;
  Attributes attributes_;
};

}  // namespace

bool HasManyScores(Value queries, Value keys) {
  const auto reaches = [](const Dim& n, int64_t least) {
    return !n.is_known() || n.size() >= least;
  };
  return reaches(queries.dim(-2), kFewestQueries) && reaches(keys.dim(-2), kFewestKeys);
}

Value AttendInBlocks(const Attending& a) { return Blocked(a).Outputs(); }

Values AttendInBlocksGrad(const Attending& a, Value cotangent) {
  return Blocked(a).Cotangents(cotangent);
}

bool IsBlockedAttention(const OpDef& op) { return &op == &ForwardOp() || &op == &BackwardOp(); }

}  // namespace pullback::internal

// Attention and rotary embeddings, on [batch, heads, positions, depth].
#include <limits>

#include "io/onnx/find_attention.h"
#include "io/onnx/operator.h"

namespace pullback::internal {
namespace {

constexpr double kMasked = -std::numeric_limits<double>::infinity();

// An array of rank 3 has its heads side by side in the last axis.
Value SplitHeads(Value x, int64_t heads) {
  return x.rank() == 3 ? MoveAxis(Reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}), 2, 1)
                       : x;
}

Value JoinHeadsLike(Value x, Value like) {
  return like.rank() == 3 ? Flatten(MoveAxis(x, 1, 2), 2) : x;
}

// Each head of keys or values serves a run of the queries' heads.
Value ForEachHead(Value x, const Dim& heads) {
  const Value repeated =
      Broadcast(Unsqueeze(x, 2), Replaced(x.shape(), 1, {x.dim(1), heads / x.dim(1)}));
  return Reshape(repeated, Replaced(x.shape(), 1, {heads}));
}

Value Masked(OnnxCall n, Value scores) {
  const Value key = AlongAxis(Iota(n.builder, scores.dim(3)), 3, 4);
  if (n.Has(3)) {
    const bool allows = n[3].dtype() == kBool;
    const Value given = InRank(n[3], 4);
    const Value mask = Pad(given, Shape(4, 0), {0, 0, 0, scores.dim(3) - given.dim(3)},
                           {.fill = allows ? 0 : kMasked});
    scores = allows ? Where(mask, scores, kMasked) : scores + mask;
  }
  if (n.Flag("is_causal")) {
    const Value query = AlongAxis(Iota(n.builder, scores.dim(2)), 2, 4) +
                        DimValue(n.builder, n.Has(4) ? n[4].dim(2) : 0, kInt64);
    scores = Where(key <= query, scores, kMasked);
  }
  return n.Has(6) ? Where(key < AlongAxis(n[6], 0, 4), scores, kMasked) : scores;
}

Values ImportAttention(OnnxCall n) {
  const Value queries = SplitHeads(n[0], n.Int("q_num_heads", 0));
  const auto with_past = [&](size_t now, size_t past) {
    const Value latest = SplitHeads(n[now], n.Int("kv_num_heads", 0));
    return n.Has(past) ? Concat({n[past], latest}, 2) : latest;
  };
  const Value keys = with_past(1, 4);
  const Value values = with_past(2, 5);
  const Value scale = n.Find("scale") != nullptr
                          ? ScalarLike(queries, n.Float("scale", 0))
                          : Rsqrt(DimValue(n.builder, queries.dim(3), queries.dtype()));
  const Value products =
      MatMul(queries * scale, ForEachHead(keys, queries.dim(1)), {.transpose_b = true});
  const Value masked = Masked(n, products);
  const double cap = n.Float("softcap", 0);
  // Capping after the mask, as the specification has it, would let masked positions through.
  Require(cap == 0 || masked.id() == products.id(),
          "softcap together with a mask is not supported");
  const Value capped = cap == 0 ? masked : cap * Tanh(masked / cap);
  const std::array stages = {products, masked, capped, Softmax(capped)};
  const int64_t shown = n.Int("qk_matmul_output_mode", 0);
  Require(shown >= 0 && shown < std::ssize(stages), "qk_matmul_output_mode cannot be ", shown);
  return {JoinHeadsLike(MatMulOrAttention(stages[3], ForEachHead(values, queries.dim(1))), n[0]),
          keys, values, stages[shown]};
}

Value ImportRotaryEmbedding(OnnxCall n) {
  const Value x = SplitHeads(n[0], n.Int("num_heads", 0));
  const Dim rotated =
      n.Int("rotary_embedding_dim", 0) == 0 ? x.dim(3) : Dim(n.Int("rotary_embedding_dim", 0));
  const Dim half = rotated / 2;
  const auto table = [&](size_t input) {
    return Unsqueeze(Narrow(n.Has(3) ? Gather(n[input], n[3]) : n[input], -1, 0, half), 1);
  };
  const bool interleaved = n.Flag("interleaved");
  const Value first = Narrow(x, 3, 0, half, interleaved ? 2 : 1);
  const Value second = Narrow(x, 3, interleaved ? 1 : half, half, interleaved ? 2 : 1);
  const Value cos = table(1);
  const Value sin = table(2);
  const Value turned = Flatten(
      Stack({cos * first - sin * second, sin * first + cos * second}, interleaved ? 4 : 3), 3);
  return JoinHeadsLike(Concat({turned, Narrow(x, 3, rotated, x.dim(3) - rotated)}, 3), n[0]);
}

}  // namespace

OnnxOperators AttentionOperators() {
  return {{"Attention", ImportAttention}, {"RotaryEmbedding", ImportRotaryEmbedding}};
}

}  // namespace pullback::internal

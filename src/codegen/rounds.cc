#include "codegen/rounds.h"

#include <algorithm>
#include <map>

#include "codegen/arithmetic.h"
#include "codegen/functions.h"
#include "codegen/lanes.h"
#include "codegen/work.h"
#include "graph/builder.h"
#include "graph/failure.h"

namespace pullback::internal::codegen {
namespace {

bool AreAlike(const Node& a, const Node& b) {
  const auto kind = [](const Node& node) {
    const Primitive primitive = node.op->primitive;
    return std::pair(primitive == Primitive::kCos ? Primitive::kSin : primitive,
                     node.types[0].dtype);
  };
  return kind(a) == kind(b);
}

}  // namespace

bool IsShortCall(const Node& node) {
  constexpr int64_t kMostElements = 4;
  return IsWrittenOut(node.op->primitive) && SizeOf(node.types[0]) <= kMostElements;
}

std::vector<Round> RoundsOf(const Function& function) {
  std::vector<Round> rounds;
  std::vector<size_t> ready(function.nodes.size());  // The first round that can use each node.
  size_t last_effect = 0;
  for (int index = function.argument_count; index < std::ssize(ready); ++index) {
    const Node& node = function.nodes[index];
    size_t round = 0;
    for (const ValueId id : node.operands) round = std::max(round, ready[id.node]);
    if (CanFail(node) || IsControlFlow(node.op->primitive)) {
      round = last_effect = std::max(round, last_effect);
    }
    rounds.resize(std::max(rounds.size(), round + 1));
    ready[index] = round + (IsShortCall(node) ? 1 : 0);
    if (!IsShortCall(node)) {
      rounds[round].others.push_back(index);
      continue;
    }
    std::vector<std::vector<int>>& calls = rounds[round].calls;
    const auto alike = std::ranges::find_if(calls, [&](const std::vector<int>& list) {
      return AreAlike(function.nodes[list[0]], node);
    });
    (alike == calls.end() ? calls.emplace_back() : *alike).push_back(index);
  }
  return rounds;
}

Exprs ComputeTogether(std::span<const ShortCall> calls) {
  CodeBuilder& builder = *calls[0].a.builder;
  const auto lanes = static_cast<size_t>(builder.dialect().lanes);
  std::array<Exprs, 2> operands;
  absl::flat_hash_map<std::array<int, 4>, size_t> positions;
  const auto position_of = [&](const ShortCall& call) {
    const auto [entry, is_new] = positions.try_emplace(
        std::array{call.a.index, call.a.lane, call.b.index, call.b.lane}, operands[0].size());
    if (is_new) {
      operands[0].push_back(call.a);
      operands[1].push_back(call.b);
    }
    return entry->second;
  };
  const auto folds = [](const ShortCall& call) {
    return call.a.is_constant() && (!call.b.ok() || call.b.is_constant());
  };
  for (const ShortCall& call : calls) {
    if (!folds(call)) position_of(call);
  }

  std::map<std::pair<Primitive, size_t>, Expr> vectors;
  Exprs results;
  for (const ShortCall& call : calls) {
    if (folds(call)) {
      results.push_back(Compute(call.primitive, call.a, call.b));
      continue;
    }
    const size_t position = position_of(call);
    const size_t first = position / lanes * lanes;
    Expr& vector = vectors[{call.primitive, first}];
    if (!vector.ok()) {
      const size_t count = std::min(lanes, operands[0].size() - first);
      const Override active(builder.active, static_cast<int>(count));
      const auto packed = [&](const Exprs& all) {
        return all[0].ok() ? Pack(std::span(all).subspan(first, count)) : Expr();
      };
      const Expr a = packed(operands[0]);
      vector = Compute(call.primitive, a, packed(operands[1]));
    }
    results.push_back(Extract(vector, static_cast<int>(position - first)));
  }
  return results;
}

}  // namespace pullback::internal::codegen

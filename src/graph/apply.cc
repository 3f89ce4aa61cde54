#include "graph/apply.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace pullback::internal {
namespace {

std::string SourceLine(const std::source_location& where) {
  const std::string_view path = where.file_name();
  return Text(path.substr(path.find_last_of("/\\") + 1), ":", where.line());
}

// With no value beside them, literals are float32 if any is written as a real number.
DType DTypeForLiterals(std::span<const Operand> peers) {
  const auto typed = std::ranges::find_if_not(peers, &Operand::is_literal);
  if (typed != peers.end()) return typed->value().dtype();
  const auto any = [&]<typename T>(T) {
    return std::ranges::any_of(
        peers, [](const Operand& peer) { return std::holds_alternative<T>(peer.literal()); });
  };
  if (any(0.0)) return kFloat32;
  return any(int64_t{0}) ? kInt64 : kBool;
}

}  // namespace

Values Build(Builder* builder, const Site& site, size_t result_count, BuildBody body) {
  if (builder == nullptr) return Values(result_count);
  if (builder->context.origin != nullptr) return body(*builder);
  if (builder->status().ok()) {
    const auto origin = std::make_shared<const Origin>(
        Origin{SourceLine(site.where), std::string(site.op), builder->Scoped(site.name)});
    const Override current(builder->context.origin, origin);
    absl::StatusOr<Values> results = CatchErrors([&]() -> Values {
      return Within([&] { return origin->ToString(); }, [&] { return body(*builder); });
    });
    if (results.ok()) return *std::move(results);
    builder->RecordError(results.status());
  }
  return Values(result_count, Value(builder, {}));  // NOLINT(*-return-braced-init-list)
}

Value Build(std::string_view op, const Operands& operands, BuildBody body) {
  if (operands.empty()) return {};
  return Build(BuilderOf(operands), {op, operands[0].where()}, 1, [&](Builder& builder) {
    for (const Operand& operand : operands) {
      if (operand.value().builder() != nullptr) builder.RequireOwn(operand.value());
    }
    return body(builder);
  })[0];
}

Builder* BuilderOf(const Operands& operands) {
  for (const Operand& operand : operands) {
    if (operand.value().builder() != nullptr) return operand.value().builder();
  }
  return nullptr;
}

Operands ToOperands(const Values& values, std::source_location where) {
  Operands operands;
  for (const Value value : values) operands.emplace_back(value, where);
  return operands;
}

Tensor LiteralTensor(const Operand& operand) {
  const Operand::Literal& literal = operand.literal();
  if (const auto* real = std::get_if<double>(&literal)) return Tensor::Scalar(*real);
  if (const auto* integer = std::get_if<int64_t>(&literal)) return Tensor::Scalar(*integer);
  return Tensor::Scalar(std::get<bool>(literal));
}

Value Resolve(Builder& builder, const Operand& operand, DType dtype) {
  if (!operand.is_literal()) return operand.value();
  const Tensor exact = LiteralTensor(operand);
  Tensor scalar = exact.Cast(dtype);
  if (!IsFloat(dtype) && scalar.item() != exact.item()) {
    Fail("the literal ", exact.item(), " does not fit the ", dtype,
         " value beside it; Cast that value to a wider or a float dtype first");
  }
  return builder.AddConstant(std::move(scalar));
}

Values Resolve(Builder& builder, const OpDef& op, const Operands& operands) {
  const size_t first_typed = std::min<size_t>(op.first_typed_operand, operands.size());
  const std::span all(operands);
  Values values;
  values.reserve(all.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const auto peers = i < first_typed ? all.subspan(i, 1) : all.subspan(first_typed);
    if (!all[i].is_literal()) {
      values.push_back(all[i].value());
      continue;
    }
    const Value constant = values.emplace_back(Resolve(builder, all[i], DTypeForLiterals(peers)));
    if (constant.dtype() == kFloat32) builder.MarkUntyped(constant, LiteralTensor(all[i]).item());
  }
  return values;
}

int64_t NormalizeAxis(int64_t axis, const Shape& shape) {
  const int64_t rank = std::ssize(shape);
  Require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for ", shape);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace pullback::internal

#include "ops/hopes.h"

#include "ops/rules.h"

namespace pullback::internal {

AttributeSpec HopeSpec() {
  return {"hope", AttributeKind::kString, AttributeSpec::Presence::kOptional};
}

Hope HopeOf(const Attributes& where) {
  if (!where.Has("hope")) return Hope::kNone;
  const auto& name = where.Get<std::string>("hope");
  Require(name == "holds" || name == "finite", "the hope must be holds or finite");
  return name == "holds" ? Hope::kHolds : Hope::kFinite;
}

Value Usually(Value condition, const Operand& usual, const Operand& otherwise) {
  return Apply("Where", {condition, usual, otherwise}, {{"hope", std::string("holds")}});
}

Value ClearAgain(Value x, Value mask) {
  return Apply("Where", {mask, x, 0}, {{"hope", std::string("finite")}});
}

}  // namespace pullback::internal

// Generates docs/ops.md. `make docs` runs this test so that it rewrites the page.
#include <cstdlib>
#include <fstream>

#include "absl/strings/str_join.h"
#include "base/error.h"
#include "ops/families.h"
#include "paths.h"
#include "support/testing.h"

namespace pullback::internal {
namespace {

constexpr const char* kPreface = R"(# Ops

<!-- Generated from the op definitions by `make docs`. -->

These are the ops that a graph file can name. Most have a C++ function of the same name, which the
headers in `include/pullback/ops` document. An attribute is shown with its default, or else with its
kind; `?` marks one that may be left out. An op marked † is a primitive, which has a kernel. Every
other op expands into those. [Semantics](semantics.md) has the rules that ops share.
)";

struct DefaultText {
  std::string operator()(const auto& value) const { return Text(value); }
  std::string operator()(bool value) const { return value ? "true" : "false"; }
  std::string operator()(const Ints& value) const {
    return Text(Extents(value.begin(), value.end()));
  }
  std::string operator()(LossReduce value) const {
    return std::array{"NONE", "SUM", "MEAN_BY_WEIGHT",
                      "MEAN_BY_NONZERO_WEIGHT_COUNT"}[static_cast<size_t>(value)];
  }
  template <typename T>
  std::string operator()(const std::shared_ptr<T>& /*value*/) const {
    return "...";
  }
};

void AppendAttribute(std::string* out, const AttributeSpec& spec) {
  using enum AttributeSpec::Presence;
  *out +=
      spec.presence == kDefaulted
          ? Text("`", spec.name, "` = ", std::visit(DefaultText(), spec.fallback))
          : Text("`", spec.name, "`: ", KindName(spec.kind), spec.presence == kOptional ? "?" : "");
}

std::string ArityText(const Arity& arity) {
  if (arity.most == arity.least) return Text(arity.least);
  return arity.most == Arity::kAny ? Text(arity.least, "+") : Text(arity.least, "–", arity.most);
}

std::string Page() {
  std::string page = kPreface;
  for (const Family& family : Families()) {
    page += Text("\n## ", family.title,
                 "\n\n| Op | Inputs | Attributes | Result |\n|---|---|---|---|\n");
    OpRegistry ops;
    family.add_to(ops);
    for (const OpDef* op : ops.All()) {
      page +=
          Text("| `", op->name, op->primitive == Primitive::kNone ? "` | " : "` † | ",
               ArityText(op->arity), " | ", absl::StrJoin(op->attributes, ", ", AppendAttribute),
               " | ", op->summary, " |\n");
    }
  }
  return page;
}

TEST(Docs, TheListOfOpsIsCurrent) {
  const char* path = PULLBACK_SOURCE_DIR "/docs/ops.md";
  // NOLINTNEXTLINE(*-mt-unsafe)
  if (std::getenv("PULLBACK_REWRITE_DOCS") != nullptr) std::ofstream(path) << Page();
  EXPECT_TRUE(ReadWholeFile(path) == Page()) << "run `make docs`";
}

}  // namespace
}  // namespace pullback::internal

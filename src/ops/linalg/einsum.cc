#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "ops/families.h"
#include "ops/rules.h"
#include "pullback/ops/matrix.h"

namespace pullback {

Value Einsum(const std::string& equation, const Values& operands, std::source_location where) {
  return internal::Apply("Einsum", internal::ToOperands(operands, where), {{"equation", equation}});
}

namespace internal {
namespace {

// One letter for each axis. The axes of an ellipsis get the codes below 'A', counted from its end.
using Labels = std::string;

struct Term {
  Value value;
  Labels labels;
};

bool Has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

template <typename Predicate>
Labels Only(Labels labels, const Predicate& keep) {
  std::erase_if(labels, [&](char label) { return !keep(label); });
  return labels;
}

Labels ReadLabels(const std::string& text, int64_t ellipsis_rank) {
  const std::vector<std::string> sides = absl::StrSplit(text, absl::MaxSplits("...", 1));
  for (const std::string& side : sides) {
    Require(std::ranges::all_of(side, absl::ascii_isalpha), "\"", text,
            "\" must be letters and at most one \"...\"");
  }
  if (sides.size() == 1) return text;
  Labels labels = sides[0];
  for (int64_t axis = ellipsis_rank; axis > 0; --axis) labels += static_cast<char>(axis);
  return labels + sides[1];
}

// Without an arrow the result has the ellipsis, then the letters that appear once, in order.
Labels ImplicitResult(const Labels& all, int64_t ellipsis_rank) {
  Labels once =
      Only(all, [&](char label) { return label >= 'A' && std::ranges::count(all, label) == 1; });
  std::ranges::sort(once);
  return ReadLabels("..." + once, ellipsis_rank);
}

Value Arrange(const Term& term, const Labels& order) {
  Ints permutation;
  for (const char label : order) {
    permutation.push_back(static_cast<int64_t>(term.labels.find(label)));
  }
  return Transpose(term.value, permutation);
}

Term TakeDiagonals(const Call& call, Term term) {
  for (size_t second = 0; second < term.labels.size();) {
    const char label = term.labels[second];
    const size_t first = term.labels.find(label);
    if (first == second) {
      ++second;
      continue;
    }
    const Value moved = MoveAxis(MoveAxis(term.value, static_cast<int64_t>(second), -1),
                                 static_cast<int64_t>(first), -1);
    Require(call.Equal(moved.dim(-1), moved.dim(-2)), "the axes labelled ", Labels{label},
            " differ in size");
    term = {Diagonal(moved), term.labels.erase(second, 1).erase(first, 1) + label};
    second = 0;
  }
  return term;
}

Term SumAway(const Term& term, const Labels& needed) {
  Ints axes;
  for (int64_t axis = 0; axis < term.value.rank(); ++axis) {
    if (!Has(needed, term.labels[axis])) axes.push_back(axis);
  }
  if (axes.empty()) return term;
  return {Sum(term.value, {axes}),
          Only(term.labels, [&](char label) { return Has(needed, label); })};
}

class Contraction {
 public:
  // As in NumPy, an axis of size 1 broadcasts against the others with its label.
  Contraction(const Call& call, const std::vector<Term>& terms) {
    for (const Term& term : terms) {
      for (size_t axis = 0; const char label : term.labels) {
        Dim& size = sizes_.try_emplace(label, 1).first->second;
        const Dim& other = term.value.shape()[axis++];
        Require(size == 1 || other == 1 || call.Equal(size, other), "the axes labelled ",
                label < 'A' ? "..." : Labels{label}, " differ in size: ", size, " and ", other);
        if (size == 1) size = other;
      }
    }
  }

  Term Multiply(Term a, Term b, const Labels& needed) const {
    a = SumAway(Spread(a), needed + b.labels);
    b = SumAway(Spread(b), needed + a.labels);
    const Labels batch = Only(a.labels, [&](char l) { return Has(b.labels, l) && Has(needed, l); });
    const Labels inner =
        Only(a.labels, [&](char l) { return Has(b.labels, l) && !Has(needed, l); });
    const Labels rows = Only(a.labels, [&](char l) { return !Has(b.labels, l); });
    const Labels columns = Only(b.labels, [&](char l) { return !Has(a.labels, l); });
    const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
      return Reshape(
          Arrange(term, batch + down + across),
          Joined(ShapeOf(batch), {ElementCount(ShapeOf(down)), ElementCount(ShapeOf(across))}));
    };
    const Value left = matrices(a, rows, inner);
    const Value right = matrices(b, inner, columns);
    const Labels labels = batch + rows + columns;
    return {Reshape(inner.empty() ? left * right : MatMul(left, right), ShapeOf(labels)), labels};
  }

 private:
  Shape ShapeOf(const Labels& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }
  Term Spread(const Term& term) const {
    return {BroadcastIfNeeded(term.value, ShapeOf(term.labels)), term.labels};
  }

  std::map<char, Dim> sizes_;
};

Value ExpandEinsum(const Call& call) {
  std::string equation = call.attributes.Get<std::string>("equation");
  std::erase(equation, ' ');
  const std::vector<std::string> sides = absl::StrSplit(equation, absl::MaxSplits("->", 1));
  const std::vector<std::string> texts = absl::StrSplit(sides[0], ',');
  Require(texts.size() == call.size(), "\"", equation, "\" has ", texts.size(), " terms for ",
          call.size(), " inputs");

  std::vector<Term> terms;
  Labels all;
  int64_t ellipsis_rank = 0;
  for (size_t i = 0; i < texts.size(); ++i) {
    const int64_t unlabelled = call[i].rank() - std::ssize(ReadLabels(texts[i], 0));
    const Labels labels = ReadLabels(texts[i], unlabelled);
    Require(std::ssize(labels) == call[i].rank(), "\"", texts[i], "\" does not fit ",
            call[i].shape());
    ellipsis_rank = std::max(ellipsis_rank, unlabelled);
    all += labels;
    terms.push_back(TakeDiagonals(call, {call[i], labels}));
  }
  const Labels result =
      sides.size() == 2 ? ReadLabels(sides[1], ellipsis_rank) : ImplicitResult(all, ellipsis_rank);
  for (const char label : result) {
    Require(Has(all, label) && std::ranges::count(result, label) == 1, "the result's label ",
            Labels{label}, " must appear once there, and in an input");
  }

  const Contraction contraction(call, terms);
  Term product = terms[0];
  for (size_t i = 1; i < terms.size(); ++i) {
    Labels needed = result;
    for (size_t later = i + 1; later < terms.size(); ++later) needed += terms[later].labels;
    product = contraction.Multiply(product, terms[i], needed);
  }
  return Arrange(SumAway(product, result), result);
}

}  // namespace

void RegisterEinsum(OpRegistry& ops) {
  ops.Add({.name = "Einsum",
           .summary = "A sum of products in NumPy's einsum notation.",
           .arity = {1, Arity::kAny},
           .attributes = {{"equation", AttributeKind::kString}},
           .expand = ExpandEinsum});
}

}  // namespace internal
}  // namespace pullback

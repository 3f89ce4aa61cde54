#include "support/exact_graph.h"

#include "base/type.h"

namespace pullback {
namespace {

using internal::ToExtents;
using internal::ToShape;

constexpr double kLargest = 1000;  // A float32 holds 16,000 times as much exactly.
constexpr double kSmall = 8;
constexpr int64_t kMostElements = 40'000;

Extents With(Extents shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

Extents Inserting(Extents shape, int64_t axis, int64_t size) {
  shape.insert(shape.begin() + axis, size);
  return shape;
}

}  // namespace

ExactGraph::ExactGraph(uint64_t seed, ExactOptions options)
    : random_(seed),
      options_(std::move(options)),
      sizes_{Pick(options_.rows), Pick(options_.sides), Pick(options_.sides)},
      dtypes_(Pick<std::vector<DType>>(
          {{kFloat32}, {kFloat64}, {kFloat32, kInt32}, {kFloat32, kFloat64, kInt32, kInt64}})),
      finite_(Below(options_.derivatives ? 2 : 4) != 0) {
  if (options_.derivatives) dtypes_ = {kFloat64};
  Values variables;
  for (int64_t count = options_.state ? 1 + Below(4) : 0; count > 0; --count) {
    const Tensor initial = RandomTensor(AnyShape(), random_(), kInt32, -kSmall, kSmall);
    variables.push_back(graph.Variable("v" + std::to_string(count), initial.Cast(AnyDType())));
    pool_.push_back({variables.back(), kLargest});
  }
  for (int64_t count = 1 + Below(5); count > 0; --count) {
    outputs.push_back(Below(6) == 0 ? Condition(AnyShape(), 3)
                                    : Make(AnyDType(), AnyShape(), 4).value);
  }
  if (!pool_.empty()) outputs.push_back(Pick(pool_).value);
  if (options_.derivatives) AddDerivatives();
  std::vector<Update> all;
  for (size_t count = variables.size(); const Value variable : variables) {
    const Term change = Make(variable.dtype(), ToExtents(variable.shape()), 2);
    const Term next = Below(2) == 0 ? change : Term{variable - change.value, kInf};
    all.push_back({variable, updates["v" + std::to_string(count--)] = next.value});
  }
  updating = WithUpdates(outputs[0], all);
  Ok(graph.status());
}

void ExactGraph::AddDerivatives() {
  if (inputs_.empty()) return;
  for (const Value y : Values(outputs)) {
    if (!IsFloat(y.dtype())) continue;
    const Value x = Pick(inputs_);
    const bool few = (ElementCount(x.shape()) * ElementCount(y.shape())).size() <= 200;
    const auto mode = Pick<JacobianMode>({JacobianMode::kForward, JacobianMode::kReverse});
    if (few) outputs.push_back(Jacobian(y + Sum(x), x, mode));
    std::ranges::copy(Grad(Sum(y), inputs_, {.zeros_if_unused = true}),
                      std::back_inserter(outputs));
  }
}

Extents ExactGraph::AnyShape() {
  const auto [rows, a, b] = std::tuple(sizes_[0], sizes_[1], sizes_[2]);
  const auto shape = Pick<Extents>(
      {{}, {a}, {a, b}, {rows}, {rows}, {rows, a}, {rows, a}, {b, rows}, {rows, a, b}});
  return ElementCount(shape) > kMostElements ? Extents{rows} : shape;
}

int64_t ExactGraph::SizeBeside(const Extents& shape) {
  const int64_t size = sizes_[Below(3)];
  return size * ElementCount(shape) > kMostElements ? 2 : size;
}

ExactGraph::Term ExactGraph::Within(Term x, double bound) {
  if (x.bound <= bound) return x;
  const Value v = x.value;
  return {IsFloat(v.dtype()) ? v - 16 * Floor(v * 0.0625 + 0.5) : Rem(v, 9), kSmall};
}

ExactGraph::Term ExactGraph::Converted(Term x, DType dtype) const {
  if (x.value.dtype() == dtype) return x;
  const bool saturates = !finite_ && IsFloat(x.value.dtype()) && !IsFloat(dtype);
  return Within({Cast(x.value, dtype), saturates ? kInf : x.bound}, kLargest);
}

ExactGraph::Term ExactGraph::Make(DType dtype, const Extents& shape, int depth) {
  if (depth <= 0 || ElementCount(shape) > kMostElements) return Leaf(dtype, shape);
  const auto steps = Pick<Term (ExactGraph::*)(DType, const Extents&, int)>(
      {&ExactGraph::Arithmetic, &ExactGraph::Arithmetic, &ExactGraph::Arithmetic,
       &ExactGraph::Function, &ExactGraph::Rearranged, &ExactGraph::Rearranged,
       &ExactGraph::Reduced, &ExactGraph::Indexed, &ExactGraph::Controlled});
  const Term made = (this->*steps)(Below(4) == 0 ? AnyDType() : dtype, shape, depth - 1);
  return Converted(pool_.emplace_back(Within(made, kLargest)), dtype);
}

ExactGraph::Term ExactGraph::Leaf(DType dtype, const Extents& shape) {
  std::vector<Term> fitting;
  std::ranges::copy_if(pool_, std::back_inserter(fitting),
                       [&](const Term& term) { return ToExtents(term.value.shape()) == shape; });
  if (!fitting.empty() && Below(5) != 0) {
    const int64_t count = std::ssize(fitting);
    return Converted(fitting[std::max(Below(count), Below(count))], dtype);
  }
  if (Below(12) == 0) {
    return Converted({Floor(kSmall * RandomUniform(graph, ToShape(shape))), kSmall}, dtype);
  }
  const bool constant = Below(4) == 0;
  const double bound = constant ? 2 : kSmall;
  Strewn& data = memory_.emplace_back(shape, kInt32, random_, 1 - bound, bound);
  Numbers numbers = data.memory.ToDoubles();
  if (!finite_ && IsFloat(dtype) && Below(3) == 0) {
    numbers[Below(std::ssize(numbers))] = Pick<double>({kNan, kInf, -kInf});
  }
  data.memory = MakeTensor(data.memory.shape(), numbers, dtype);
  if (constant) return {graph.Constant(data.view()), bound};
  const Value input = graph.Input("x" + std::to_string(feeds.size()), dtype, ToShape(shape));
  feeds.emplace_back(input, data.view());
  if (IsFloat(dtype)) inputs_.push_back(input);
  return pool_.emplace_back(input, bound);
}

// One that broadcasts to the shape.
ExactGraph::Term ExactGraph::Partner(DType dtype, Extents shape, int depth) {
  if (Below(4) == 0) shape.erase(shape.begin(), shape.begin() + Below(std::ssize(shape) + 1));
  if (shape.empty() || Below(5) != 0) return Make(dtype, shape, depth - static_cast<int>(Below(2)));
  const int64_t axis = AxisOf(shape);
  shape.erase(shape.begin() + axis);
  const Term fewer = Make(dtype, shape, depth);
  return {Unsqueeze(fewer.value, axis), fewer.bound};
}

Value ExactGraph::Condition(const Extents& shape, int depth) {
  if (Below(8) == 0) {
    const Value input = graph.Input("x" + std::to_string(feeds.size()), kBool, ToShape(shape));
    feeds.emplace_back(input, memory_.emplace_back(shape, kBool, random_, 0, 2).view());
    return input;
  }
  if (depth > 0 && Below(3) == 0) {
    const Value first = Condition(shape, depth - 1);
    const Value second = Condition(Below(3) == 0 ? Extents() : shape, depth - 1);
    return Pick<Value (*)(Operand, Operand)>({And, Or, Xor, Equal})(first, !second);
  }
  if (depth > 0 && shape.size() < 3 && Below(6) == 0) {
    const int64_t axis = Below(std::ssize(shape) + 1);
    const Value more = Condition(Inserting(shape, axis, SizeBeside(shape)), depth - 1);
    return Below(2) == 0 ? All(more, {{axis}}) : Any(more, {{axis}});
  }
  const Value x = Make(AnyDType(), shape, depth).value;
  return Pick<Value (*)(Operand, Operand)>({Less, LessEqual, Greater, Equal, NotEqual})(
      x, Partner(x.dtype(), shape, depth).value);
}

Value ExactGraph::Indices(const Extents& shape, int64_t size, int depth) {
  if (Below(3) != 0) return Rem(Make(kInt64, shape, depth).value * 37, size);
  const auto end = static_cast<double>(size);
  return graph.Constant(RandomTensor(shape, random_(), kInt64, -end, end));
}

ExactGraph::Term ExactGraph::Arithmetic(DType dtype, const Extents& shape, int depth) {
  const auto [x, x_bound] = Make(dtype, shape, depth);
  const auto [y, y_bound] = Partner(dtype, shape, depth);
  const double larger = std::max(x_bound, y_bound);
  switch (Below(12)) {
    case 0: return {x + y, 2 * larger};
    case 1: return {y - x, 2 * larger};
    case 2: return {-x - y, 2 * larger};
    case 3: return {x * y, x_bound * y_bound};
    case 4: return {x - y * -x, x_bound * (1 + y_bound)};
    case 5: return {MulOrZero(y, x), x_bound * y_bound};
    case 6: return {Maximum(x, y), larger};
    case 7: return {Minimum(y, Abs(x)), larger};
    case 8: return {Where(Condition(shape, depth), x + y, 0), 2 * larger};
    case 9: return {Cast(Condition(shape, depth), dtype) * y + x, 2 * larger};
    default: return {Where(Condition(Below(4) == 0 ? Extents() : shape, depth), x, y), larger};
  }
}

// No result lies near a point where its rounding would change.
ExactGraph::Term ExactGraph::Function(DType dtype, const Extents& shape, int depth) {
  const Value x = Within(Make(dtype, shape, depth), kSmall).value;
  if (!IsFloat(dtype)) return {Partner(dtype, shape, depth).value / (Abs(x) + 1), kLargest};
  switch (Below(9)) {
    case 0: return {RoundEven(7 * Sin(x * x * x * x * x * x * x * 1024)), kSmall};  // Far, often.
    case 1: return {RoundEven(7 * Cos(x * 16384)), kSmall};
    case 2: return {RoundEven(Log1p(Expm1(Abs(x) * 8))), 8 * kSmall};
    case 3: return {RoundEven(Asinh(x) * 2), kSmall};
    case 4: return {RoundEven(Tanh(x) * 7), kSmall};
    case 5: return {Floor(Sqrt(Abs(x))), kSmall};
    case 6: return {Ceil(x / 3), kSmall};
    case 7: return {RoundEven(2 * Atan2(Abs(x), Abs(x - 1) - 1)), kSmall};
    default: return {Rem(x, 3), kSmall};
  }
}

ExactGraph::Term ExactGraph::Rearranged(DType dtype, const Extents& shape, int depth) {
  const auto from = [&](const Extents& source, const std::function<Value(Value)>& change) {
    const Term x = Make(dtype, source, depth);
    return Term{change(x.value), x.bound};
  };
  if (shape.empty()) return from({sizes_[1]}, [&](Value x) { return Select(x, 0, -1); });
  const int64_t axis = AxisOf(shape);
  const int64_t size = shape[axis];
  switch (Below(8)) {
    case 0: return from({shape.rbegin(), shape.rend()}, [](Value x) { return Transpose(x); });
    case 1:
      return from({shape.rbegin(), shape.rend()},
                  [&](Value x) { return Reshape(x, ToShape(shape)); });
    case 2: return from(shape, [&](Value x) { return Reverse(x, axis); });
    case 3: {
      const Term x = Partner(dtype, shape, depth);
      return {Broadcast(x.value, ToShape(shape)), x.bound};
    }
    case 4:
      return from(With(shape, axis, 2 * size),
                  [&](Value x) { return Narrow(x, axis, Below(2), size, 1 + Below(2)); });
    case 5:
      return from(Inserting(shape, std::ssize(shape), SizeBeside(shape)),
                  [&](Value x) { return Select(x, -1, Below(x.dim(-1).size())); });
    default: {  // Shifted, with the first of another at its end.
      const Term x = Make(dtype, shape, depth);
      const Term y = Below(2) == 0 ? x : Make(dtype, shape, depth);
      const int64_t cut = Below(2) == 0 ? 1 : Below(size);
      return {Concat({Narrow(x.value, axis, cut, size - cut), Narrow(y.value, axis, 0, cut)}, axis),
              std::max(x.bound, y.bound)};
    }
  }
}

ExactGraph::Term ExactGraph::Reduced(DType dtype, const Extents& shape, int depth) {
  const int64_t length = SizeBeside(shape);
  if (shape.size() >= 2 && Below(2) == 0) {
    const auto last = std::ssize(shape) - 1;
    const Term a = Within(Make(dtype, With(shape, last, length), depth), kSmall);
    const Extents right = With(shape, last - 1, length);
    const Term b =
        Make(dtype, {Below(2) == 0 ? right.begin() : right.end() - 2, right.end()}, depth);
    if (IsFloat(dtype)) return {MatMul(a.value, Within(b, kSmall).value), kInf};
  }
  if (shape.size() > 2 || (!shape.empty() && Below(4) == 0)) {
    const Value x = Within(Make(dtype, shape, depth), kSmall).value;
    const int64_t axis = AxisOf(shape);
    if (Below(2) == 0) return {x - Max(x, {{axis}, true}), 2 * kSmall};
    return {CumSum(x, {.axis = axis, .reverse = Below(2) == 0}), kInf};
  }
  const ReduceOptions over = {{Below(std::ssize(shape) + 1)}};
  const auto [x, bound] = Make(dtype, Inserting(shape, over.axes[0], length), depth);
  switch (Below(7)) {
    case 0: return {Max(x, over), bound};
    case 1: return {Min(x, over), bound};
    case 2: return {Prod(Where(x < 0, -1, OnesLike(x)), over), 1};
    case 3: return {Cast(ArgMax(x, over), dtype), static_cast<double>(length)};
    default:
      return {Sum(Within({x, bound}, 1e7 / static_cast<double>(length)).value, over),
              bound * static_cast<double>(length)};
  }
}

ExactGraph::Term ExactGraph::Indexed(DType dtype, const Extents& shape, int depth) {
  if (shape.empty() || (shape.size() < 3 && Below(4) == 0)) {
    const int64_t other = SizeBeside(shape);
    const Term table = Make(dtype, Inserting(shape, 0, other), depth);
    return {Gather(table.value, Indices({}, other, depth)), table.bound};
  }
  const int64_t axis = AxisOf(shape);
  const int64_t other = SizeBeside(With(shape, axis, 1));
  const Extents resized = With(shape, axis, other);
  const auto [x, bound] = Within(Make(dtype, resized, depth), kSmall);
  switch (Below(4)) {
    case 0: return {Gather(x, Indices({shape[axis]}, other, depth), axis), bound};
    case 1: return {GatherAlong(x, Indices(shape, other, depth), axis), bound};
    case 2:
      return {
          ScatterAdd(Make(dtype, shape, 0).value, Indices({other}, shape[axis], depth), x, axis),
          kInf};
    default:
      return {ScatterAddAlong(Make(dtype, shape, 0).value, Indices(resized, shape[axis], depth), x,
                              axis),
              kInf};
  }
}

Values ExactGraph::Body(const Values& carries, const Values& rows, const Values& more) {
  const size_t outer = pool_.size();
  ++nesting_;
  for (const Values* given : {&rows, &carries}) {
    for (const Value value : *given) {
      if (value.dtype() != kBool) pool_.push_back({value, kLargest});
    }
  }
  Values made;
  for (const Values* wanted : {&carries, &more}) {
    for (const Value like : *wanted) {
      const Extents shape = ToExtents(like.shape());
      const auto depth = static_cast<int>(Below(3));
      if (like.dtype() == kBool) {
        made.push_back(Xor(like, Condition(shape, 0)));
      } else {
        const Term next = Make(like.dtype(), shape, depth);
        const bool adds = wanted == &carries && Below(2) == 0;
        made.push_back(adds ? Within({next.value + like, kInf}, kSmall).value : next.value);
      }
    }
  }
  --nesting_;
  pool_.resize(outer);
  return made;
}

ExactGraph::Term ExactGraph::Controlled(DType dtype, const Extents& shape, int depth) {
  if (options_.most_carries == 0 || nesting_ == 3 || blocks_left_-- <= 0) {
    return Arithmetic(dtype, shape, depth);
  }
  Values carries = {Make(dtype, shape, depth).value};
  for (int64_t count = Below(nesting_ == 0 ? options_.most_carries : 4); count > 0; --count) {
    const Extents own = Below(2) == 0 ? shape : AnyShape();
    carries.push_back(Below(6) == 0 ? Condition(own, 0) : Make(AnyDType(), own, 0).value);
  }
  Values results;
  if (const int64_t kind = Below(4); kind == 0) {
    results = Cond(
        Condition({}, depth), [&] { return Body(carries); },
        [&] { return Below(2) == 0 ? carries : Body(carries); });
  } else if (kind == 1) {
    carries.push_back(Rem(Make(kInt64, {}, depth).value, 4) + 2);
    results = While(
        carries, [](const Values& now) { return now.back() > 0; },
        [&](const Values& now) {
          Values next = Body({now.begin(), now.end() - 1}, {now.back()});
          next.push_back(now.back() - 1);
          return next;
        },
        {.max_iterations = 5});
  } else {
    const auto length = Pick<int64_t>({1, 2, 3, nesting_ == 0 ? 16 : 2, nesting_ < 2 ? 17 : 3});
    const Value sequence = Make(AnyDType(), Inserting(shape, 0, length), depth).value;
    const ScanResult scan = Scan(carries, {sequence},
                                 [&](const Values& now, const Values& rows) {
                                   const Values made = Body(now, rows, {now[0]});
                                   return ScanResult{{made.begin(), made.end() - 1}, {made.back()}};
                                 },
                                 {.reverse = Below(2) == 0});
    results = scan.carries;
    results.push_back(scan.outputs[0]);
    results.push_back(Within({Sum(scan.outputs[0], {{0}}), kInf}, kSmall).value);
  }
  // All of them count, so that none is dropped from the loop.
  Value total = results[0];
  for (const Value result : std::span(results).subspan(1)) {
    const Term term =
        result.dtype() == kBool ? Term{Cast(result, dtype), 1} : Term{result, kLargest};
    const Value small = Within(Converted(pool_.emplace_back(term), dtype), kSmall).value;
    total += small.shape() == total.shape() ? small : Sum(small);
  }
  return {total, kInf};
}

}  // namespace pullback

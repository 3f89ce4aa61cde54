#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <random>

#include "base/type.h"
#include "support/strewn.h"

namespace pullback {

// What a random graph may draw besides plain ops in float64.
struct RandomExtras {
  DType dtype = kFloat64;
  bool control_flow = false;
  bool convolutions = false;
  bool state = false;            // Parameters, and variables that each run updates.
  bool singular_points = false;  // Kinks, infinite slopes and NaNs, all of which are hidden.
};

// A seeded graph of ops on inputs with any strides, whose axes have some of `sizes`.
class RandomGraph {
 public:
  RandomGraph(uint64_t seed, std::vector<int64_t> sizes, int64_t most_elements,
              bool transforms = false, const RandomExtras& extras = {})
      : random_(seed),
        sizes_(std::move(sizes)),
        most_elements_(most_elements),
        transforms_(transforms),
        extras_(extras) {
    Extents shape;
    for (int64_t rank = Below(5); rank > 0; --rank) shape.push_back(Pick(sizes_));
    while (ElementCount(shape) > most_elements_) shape.pop_back();
    pool_ = {Fresh(shape)};
    for (int64_t count = 3 + Below(12); count > 0; --count) {
      Value next = Grow(Below(3) == 0 ? Pick(pool_) : pool_.back());
      if (extras_.state && Below(4) == 0) next = WithState(next);
      if (ElementCount(next.shape()).size() <= most_elements_ && next.rank() <= 5) {
        pool_.push_back(next);
      }
    }
    outputs = {pool_.back(), Pick(pool_), Pick(pool_)};
    Ok(graph.status());
  }

  // The outputs, and the gradients of their sum of squares.
  Values WithGradients() const {
    Values all = outputs;
    const Value total = Sum(Square(outputs[0])) + Sum(Square(outputs[1])) + Sum(Square(outputs[2]));
    std::ranges::copy(Grad(total, inputs_, {.zeros_if_unused = true}), std::back_inserter(all));
    return all;
  }

  Graph graph;
  Values outputs;
  std::vector<Feed> feeds;
  std::map<std::string, Value> updates;  // The next value of each part of the state.
  Values updating;                       // The values that carry those updates.

 private:
  int64_t Below(int64_t count) { return static_cast<int64_t>(random_() % count); }
  template <typename T>
  T Pick(const std::vector<T>& choices) {
    return choices[Below(std::ssize(choices))];
  }
  int64_t AxisOf(Value x) { return Below(x.rank()); }
  static Extents ShapeOf(Value x) { return internal::ToExtents(x.shape()); }

  Value AddInput(const TensorView& view) {
    const Value input = graph.Input("x" + std::to_string(feeds.size()), view.dtype(),
                                    internal::ToShape(view.shape()));
    feeds.emplace_back(input, view);
    return input;
  }

  Value Fresh(const Extents& shape) {
    return inputs_.emplace_back(
        AddInput(strewn_.emplace_back(shape, extras_.dtype, random_).view()));
  }

  Value Indices(int64_t count, int64_t size) {
    return AddInput(memory_.emplace_back(RandomTensor(
        {count}, random_(), kInt64, static_cast<double>(-size), static_cast<double>(size))));
  }

  // An earlier value of the same shape, or a new one that broadcasts to it.
  Value Partner(Value x) {
    const Value earlier = Pick(pool_);
    if (earlier.shape() == x.shape()) return earlier;
    Extents shape = ShapeOf(x);
    shape.erase(shape.begin(), shape.begin() + (Below(2) == 0 ? 0 : Below(x.rank() + 1)));
    for (int64_t& size : shape) size = Below(4) == 0 ? 1 : size;
    return Fresh(shape);
  }

  Value Elementwise(Value x) {
    switch (Below(10)) {
      case 0: return Tanh(x);
      case 1: return Sigmoid(x) * 2;
      case 2: return Softplus(x);
      case 3: return Sin(x) + Partner(x);
      case 4: return Partner(x) - x;
      case 5: return x * Tanh(Partner(x));
      case 6: return x / (2 + Cos(Partner(x)));
      case 7: return Where(Partner(x) > 0.137, x, -0.5 * x);
      case 8: return Dropout(x, {.rate = 0.3});
      default: return x * 0.5 + Partner(x);
    }
  }

  Value Rearrange(Value x) {
    const int64_t axis = AxisOf(x);
    const int64_t size = x.dim(axis).size();
    switch (Below(9)) {
      case 0: return MoveAxis(x, axis, AxisOf(x));
      case 1: return Flatten(x, axis);
      case 2:
        return Slice(
            x, {.axis = axis, .start = Below(size + 1), .step = Pick<int64_t>({1, 1, 2, -1, -3})});
      case 3: return Concat({x, Sin(x), Slice(x, {.axis = axis, .stop = 2})}, axis);
      case 4:
        return Broadcast(Unsqueeze(x, 0), internal::ToShape(Prepended(Pick(sizes_), ShapeOf(x))));
      case 5: return size == 0 ? x : Gather(x, Indices(Pick(sizes_), size), axis);
      case 6:
        return size < 3 ? x : Windows(x, axis, 2, {.step = 1 + Below(3), .dilation = 1 + Below(2)});
      case 7: return Reshape(x, internal::ToShape(ShapeOf(Transpose(x))));
      default: return Transpose(x);
    }
  }

  static Extents Prepended(int64_t size, Extents shape) {
    shape.insert(shape.begin(), size);
    return shape;
  }

  Value Contract(Value x) {
    ReduceOptions over = {{AxisOf(x)}, Below(2) == 0};
    if (const int64_t second = AxisOf(x); second != over.axes[0] && Below(2) == 0) {
      over.axes.push_back(second);
    }
    const bool empty = ElementCount(x.shape()) == 0;
    switch (Below(8)) {
      case 0: return Tanh(Sum(x, over) * 0.1);
      case 1: return empty ? x : x - Mean(x, {over.axes, true});
      case 2: return empty ? x : LogSumExp(x, over);
      case 3: return Softmax(x, over.axes[0]);
      case 4: return Tanh(CumSum(x, {.axis = over.axes[0], .reverse = over.keep_dims}) * 0.1);
      case 5: return Tanh(MatMul(x, Fresh({x.dim(-1).size()})) * 0.2);
      case 6:
        return x.rank() < 2
                   ? x
                   : Tanh(MatMul(x, Sin(x),
                                 {.transpose_a = over.keep_dims, .transpose_b = !over.keep_dims}) *
                          0.1);
      default:
        return Tanh(MatMul(x, Fresh({x.dim(-1).size(), std::min<int64_t>(Pick(sizes_), 70)})) *
                    0.2);
    }
  }

  Value GrowTwice(Value x) { return Grow(Grow(x)); }

  Value Transformed(Value x) {
    const int64_t kind = Below(3);
    if (kind == 0 && x.rank() > 0) {
      return Vmap(x, [&](Value example) { return GrowTwice(example); });
    }
    if (kind == 1 && ElementCount(x.shape()).size() <= 20) {
      return Jacobian(Sin(Sum(x)) * GrowTwice(x), x,
                      Pick<JacobianMode>({JacobianMode::kForward, JacobianMode::kReverse}));
    }
    return Checkpoint({x}, [&](const Values& in) { return Values{GrowTwice(in[0])}; })[0];
  }

  Value Bools(const Extents& shape) {
    return AddInput(memory_.emplace_back(RandomTensor(shape, random_(), kBool, 0, 1.3)));
  }

  // Of the same type.
  Value Step(Value x) {
    const Value next = Elementwise(x);
    return x.rank() > 0 && Below(2) == 0 ? Softmax(next, AxisOf(x)) : next;
  }

  Value WithControlFlow(Value x) {
    const auto step = [&](const Values& carries, const Values& rows) {
      const Value next = Step(carries[0] + rows[0]);
      return ScanResult{{next, carries[0]}, {GrowTwice(next * carries[1])}};
    };
    const int64_t kind = Below(3);
    if (kind == 0 && x.rank() > 0) {
      const Extents row = ShapeOf(Sum(x, {{0}}));
      const ScanResult scan = Scan({Fresh(row), Sum(ZerosLike(x), {{0}})}, {x}, step,
                                   {.reverse = Below(2) == 0, .checkpoint_every = 2 * Below(2)});
      return Pick(Values{scan.carries[0], scan.carries[1], scan.outputs[0]});
    }
    if (kind == 1) {
      return Cond(Bools({}), [&] { return Values{Step(x)}; }, [&] { return Values{x}; })[0];
    }
    const int64_t count = Below(4);
    return While(
        {x, graph.Constant(Tensor::Scalar(int64_t{0}))},
        [&](const Values& now) { return now[1] < count; },
        [&](const Values& now) { return Values{Step(now[0]), now[1] + 1}; },
        {.max_iterations = 3})[0];
  }

  Value Convolved(Value x) {
    if (x.rank() < 3 || ElementCount(x.shape()) == 0) return x;
    const int64_t channels = x.dim(-1).size();
    const int64_t groups = Below(4) == 0 ? channels : 1;
    const std::vector<int64_t> stride = {1 + Below(2)};
    Extents filter(x.rank() - 2, 1 + Below(3));
    filter.insert(filter.end(), {channels / groups, groups * (1 + Below(3))});
    switch (Below(4)) {
      case 0: return AveragePool(x, {.stride = stride, .padding = SamePadding()});
      case 1:
        if (groups > 1) return x;
        return Tanh(0.2 * ConvTranspose(x, Fresh(filter), {.stride = stride}));
      default:
        return Tanh(0.2 * Conv(x, Fresh(filter),
                               {.stride = stride, .padding = SamePadding(), .groups = groups}));
    }
  }

  Value WithState(Value x) {
    const std::string name = std::to_string(updating.size());
    const Value scale =
        graph.Parameter("scale" + name, RandomTensor(ShapeOf(x), random_(), x.dtype()));
    const Value average =
        graph.Variable("average" + name, RandomTensor(ShapeOf(x), random_(), x.dtype()));
    const Value next_average = updates["average" + name] = 0.5 * (average + x);
    const Value next_scale = updates["scale" + name] = scale - 0.1 * Sin(average);
    return updating.emplace_back(
        WithUpdates(x * scale + average, {{average, next_average}, {scale, next_scale}}));
  }

  // NaNs or infinite slopes are put at some elements, and spread through other ops. What they have
  // not reached is selected, so the result is smooth.
  Value WithSingularPoints(Value x) {
    if (hiding_) return x;
    const Value spoilt = Bools(ShapeOf(x));
    const Value root = Sqrt(Where(spoilt, 1 - Cos(x - StopGradient(x)), 2 + Sin(x)));
    switch (Below(5)) {
      case 0: return Relu(root - 0.5);
      case 1: return Cast(Not(spoilt), x.dtype()) * root;
      default: {
        hiding_ = true;
        const Value y = GrowTwice(Log(Where(spoilt, -2, 2 + ZerosLike(x)) + Sin(x)));
        hiding_ = false;
        return Below(2) == 0 ? Where(IsNan(y), 0, y)
                             : MulOrZero(Where(IsNan(y), 0, OnesLike(y)), y);
      }
    }
  }

  Value Grow(Value x) {
    if (extras_.control_flow && x.rank() <= 4 && Below(6) == 0) return WithControlFlow(x);
    if (extras_.convolutions && Below(4) == 0) return Convolved(x);
    if (extras_.singular_points && Below(4) == 0) return WithSingularPoints(x);
    if (transforms_ && x.rank() <= 4 && Below(4) == 0) return Transformed(x);
    const int64_t kind = x.rank() == 0 ? 0 : Below(4);
    if (kind <= 1) return Elementwise(x);
    return kind == 2 ? Rearrange(x) : Contract(x);
  }

  std::mt19937_64 random_;
  std::vector<int64_t> sizes_;
  int64_t most_elements_;
  bool transforms_;
  RandomExtras extras_;
  bool hiding_ = false;
  std::deque<Tensor> memory_;
  std::deque<Strewn> strewn_;
  Values inputs_;
  Values pool_;
};

}  // namespace pullback

#pragma once

#include <algorithm>
#include <deque>
#include <numeric>
#include <random>

#include "base/type.h"
#include "support/testing.h"

namespace pullback {

// A seeded graph of float64 ops on inputs with any strides, whose axes have some of `sizes`.
class RandomGraph {
 public:
  RandomGraph(uint64_t seed, std::vector<int64_t> sizes, int64_t most_elements,
              bool transforms = false)
      : random_(seed),
        sizes_(std::move(sizes)),
        most_elements_(most_elements),
        transforms_(transforms) {
    Extents shape;
    for (int64_t rank = Below(5); rank > 0; --rank) shape.push_back(Pick(sizes_));
    while (ElementCount(shape) > most_elements_) shape.pop_back();
    pool_ = {Fresh(shape)};
    for (int64_t count = 3 + Below(12); count > 0; --count) {
      const Value next = Grow(Below(3) == 0 ? Pick(pool_) : pool_.back());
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

  // Half the inputs are dense. The rest have their axes permuted, spaced out or reversed in memory.
  Value Fresh(const Extents& shape) {
    std::vector<size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    const bool dense = Below(2) == 0;
    if (!dense) std::ranges::shuffle(order, random_);
    Extents strides(shape.size());
    int64_t span = 1;
    int64_t offset = 0;
    for (const size_t axis : order) {
      if (!dense && Below(3) == 0) span *= 2;
      const bool reversed = !dense && Below(4) == 0 && shape[axis] > 0;
      strides[axis] = reversed ? -span : span;
      if (reversed) offset += span * (shape[axis] - 1);
      span *= std::max<int64_t>(shape[axis], 1);
    }
    const Tensor& memory = memory_.emplace_back(RandomTensor({span}, random_(), kFloat64));
    return inputs_.emplace_back(
        AddInput({memory.values<double>().data() + offset, shape, strides}));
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

  Value Grow(Value x) {
    if (transforms_ && x.rank() <= 4 && Below(4) == 0) return Transformed(x);
    const int64_t kind = x.rank() == 0 ? 0 : Below(4);
    if (kind <= 1) return Elementwise(x);
    return kind == 2 ? Rearrange(x) : Contract(x);
  }

  std::mt19937_64 random_;
  std::vector<int64_t> sizes_;
  int64_t most_elements_;
  bool transforms_;
  std::deque<Tensor> memory_;
  Values inputs_;
  Values pool_;
};

}  // namespace pullback

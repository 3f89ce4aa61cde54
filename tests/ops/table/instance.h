#pragma once

#include "ops/table/table.h"

namespace pullback::table {

inline void PrintTo(const Row& row, std::ostream* out) { *out << row.name; }

inline Values Differentiable(Value result, Values inputs) {
  std::erase_if(inputs,
                [&](Value input) { return !IsFloat(input.dtype()) || !IsFloat(result.dtype()); });
  return inputs;
}

// The result, then its derivative in forward mode, then its gradients.
inline Values WithDerivatives(Value result, const Values& inputs) {
  Values all = {result};
  const Values wrt = Differentiable(result, inputs);
  if (wrt.empty()) return all;
  all.push_back(Jvp({result}, wrt, wrt)[0]);
  std::ranges::copy(Grad(result, wrt, {.upstream = result, .zeros_if_unused = true}),
                    std::back_inserter(all));
  return all;
}

// A row's graph and data.
struct Instance {
  Instance(const Row& row, DType float_dtype, bool named_dims = false) {
    data.reserve(row.inputs.size());
    for (const Draw& draw : row.inputs) {
      const DType dtype = IsFloat(draw.dtype) ? float_dtype : draw.dtype;
      const Tensor& tensor =
          data.emplace_back(RandomTensor(draw.shape, 1 + data.size(), dtype, draw.low, draw.high));
      Shape shape;
      for (const int64_t size : draw.shape) {
        shape.push_back(named_dims && size > 1 ? Dim("n" + std::to_string(size)) : Dim(size));
      }
      inputs.push_back(graph.Input("x" + std::to_string(inputs.size()), dtype, shape));
      feeds.emplace_back(inputs.back(), tensor);
      arrays.push_back({draw.shape, tensor.ToDoubles()});
    }
    result = row.build(inputs);
    Ok(graph.status());
    differentiable = Differentiable(result, inputs);
  }

  Values WithDerivatives() const { return table::WithDerivatives(result, inputs); }

  std::vector<Tensor> Run(const Graph& on, const Values& outputs,
                          CompileOptions options = {}) const {
    options.training = true;
    on.state().set_step(0);
    return Compute(on, outputs, feeds, options);
  }

  Graph graph;
  Values inputs;
  Values differentiable;
  Value result;
  std::vector<Tensor> data;
  std::vector<Feed> feeds;
  std::vector<Array> arrays;
};

}  // namespace pullback::table

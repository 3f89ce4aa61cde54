#pragma once

#include <pullback/pullback.h>

#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

namespace pullback::bench {

// The arrays that workloads are built from. One that is not there yet is drawn at random, so a
// workload runs by itself, and on the peers' own numbers when those are loaded first.
class Arrays {
 public:
  explicit Arrays(NamedTensors given = {}) : tensors_(std::move(given)) {}

  // `draw` maps a standard normal draw to an element.
  const Tensor& Get(const std::string& name, DType dtype, const Extents& shape,
                    const std::function<double(double)>& draw);

 private:
  NamedTensors tensors_;
  std::mt19937_64 random_;
};

struct ModelOptions {
  int64_t batch_scale = 1;
  // Keeps the data in variables, which stay on a GPU from step to step as the peers' arrays do.
  bool resident_data = false;
};

// A graph and the data for its inputs.
class Model {
 public:
  explicit Model(Arrays& arrays, DType dtype = kFloat32, const ModelOptions& options = {})
      : arrays_(arrays), dtype_(dtype), options_(options) {}

  int64_t Batch(int64_t usual) const { return usual * options_.batch_scale; }

  Value Input(const std::string& name, const Extents& shape,
              const std::function<double(double)>& draw = std::identity());
  Value Indices(const std::string& name, const Extents& shape, int64_t count);
  Value Parameter(const std::string& name, const Extents& shape, double stddev, double mean = 0);
  // With the parameters NAME_w and NAME_b.
  Value Dense(const std::string& name, Value x, int64_t width);
  // With NAME_g and NAME_b.
  Value LayerNorm(const std::string& name, Value x);
  Value BatchNorm(const std::string& name, Value x);

  Graph graph;
  std::vector<Feed> feeds;
  std::map<std::string, Value> parameters;
  bool normalizes_batches = false;

 private:
  Value AddInput(const std::string& name, const Tensor& data);

  Arrays& arrays_;
  DType dtype_;
  ModelOptions options_;
};

struct Workload {
  std::string name;
  DType dtype;
  // The scalar that one step computes, with its optimizer if it has one.
  std::function<Value(Model&)> build;
};

// The nine of peers/workloads.py, and those of peers/variants.py and peers/blocks.py.
std::vector<Workload> Workloads();
std::vector<Workload> Variants();
std::vector<Workload> Blocks();

// A dropout classifier's weighted loss. The widths run from the input to the classes.
Value MlpLoss(Model& m, int64_t batch, const std::vector<int64_t>& widths);
Value CnnLoss(Model& m);

}  // namespace pullback::bench

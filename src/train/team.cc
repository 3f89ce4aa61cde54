#include "train/team.h"

#include "cuda/gpu_count.h"

namespace pullback::internal {

// A scheduler may show each rank only its own GPU, and ranks may outnumber the GPUs.
CompileOptions Team::OnOwnDevice(CompileOptions options) const {
  if (options.device == "cuda" && size() > 1) {
    options.device = Text("cuda:", communicator_->rank_on_machine() % cuda::CountGpus());
  }
  return options;
}

void Team::Sum(Tensor& array) const {
  if (size() > 1) RequireOk(communicator_->Sum(array));
}

std::vector<double> Team::SumUnlessFailed(std::vector<double> numbers,
                                          const absl::Status& status) const {
  if (size() == 1) return RequireOk(status), numbers;
  numbers.push_back(status.ok() ? 0 : 1);
  Tensor sums{TensorView(numbers)};
  Sum(sums);
  RequireOk(status);
  numbers = sums.ToDoubles();
  if (numbers.back() != 0) throw Error("another rank has failed", absl::StatusCode::kAborted);
  numbers.pop_back();
  return numbers;
}

void Team::Share(Tensor& tensor) const {
  if (size() > 1) {
    RequireOk(communicator_->Broadcast(
        {static_cast<std::byte*>(tensor.data()), static_cast<size_t>(tensor.byte_size())}));
  }
}

void Team::Share(std::string& text) const {
  if (size() == 1) return;
  Tensor length = Tensor::Scalar<int64_t>(std::ssize(text));
  Share(length);
  text.resize(length.values<int64_t>()[0]);
  RequireOk(communicator_->Broadcast(std::as_writable_bytes(std::span(text))));
}

void Team::Share(State state) const {
  if (size() == 1) return;
  Tensor random = Tensor::Vector({static_cast<int64_t>(state.seed()), state.step()});
  Share(random);
  state.set_seed(random.values<int64_t>()[0]);
  state.set_step(random.values<int64_t>()[1]);
  for (const std::string& name : state.Names()) {
    Tensor tensor = Unwrap(state.Get(name));
    Share(tensor);
    RequireOk(state.Set(name, tensor));
  }
}

void Team::Average(State state, const std::vector<std::string>& names, double share) const {
  for (size_t i = 0; size() > 1 && i < names.size(); ++i) {
    Tensor tensor = Unwrap(state.Get(names[i]));
    if (tensor.dtype() == kFloat32 || tensor.dtype() == kFloat64) {
      for (float& element : tensor.values<float>()) element *= static_cast<float>(share);
      for (double& element : tensor.values<double>()) element *= share;
      Sum(tensor);
    } else {
      Share(tensor);
    }
    RequireOk(state.Set(names[i], tensor));
  }
}

}  // namespace pullback::internal

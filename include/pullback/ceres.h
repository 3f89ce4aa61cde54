// Cost functions for Ceres Solver, in place of its AutoDiffCostFunction. The library does not link
// Ceres, so a program that includes this does. See docs/solvers.md.
#pragma once

#include <ceres/sized_cost_function.h>

#include <array>
#include <utility>

#include "pullback/ceres/functions.h"
#include "pullback/real.h"

namespace pullback {

// A functor that is compiled once, for any number of residual blocks. Use it as CeresCost.
template <int kData, int kResiduals, int... kBlocks>
class BasicCeresCost {
  static_assert(kResiduals > 0, "the number of residuals must be fixed");

 public:
  // For a functor with one more argument before the residuals: `kCount` numbers, such as an
  // observation, that differ between residual blocks. Its own members are the same for all.
  template <int kCount>
  using WithData = BasicCeresCost<kCount, kResiduals, kBlocks...>;
  using Data = std::array<double, kData>;

  // Calls `functor` once, with Real for T. It returns true, or a Bool that says where it is valid.
  template <typename Functor>
  static absl::StatusOr<BasicCeresCost> Of(const Functor& functor,
                                           const CompileOptions& options = {}) {
    std::vector<tracing::Trace::Argument> arguments = {{kBlocks, false}...};
    if (kData > 0) arguments.push_back({kData, true});
    tracing::Trace trace(arguments);
    std::array<Real, kResiduals> residuals;
    // As in Ceres, a residual that the functor leaves unset is no number.
    residuals.fill(std::numeric_limits<double>::quiet_NaN());
    const Bool valid = [&]<size_t... kI>(std::index_sequence<kI...>) -> Bool {
      return functor(trace.argument(kI)..., residuals.data());
    }(std::make_index_sequence<kInputs>());
    if (valid.literal() == false) return absl::InvalidArgumentError("the functor returns false");

    const Value y = tracing::VectorOf(trace.graph(), residuals);
    const auto compile = [&](Values outputs) {
      if (!valid.literal()) outputs.push_back(valid.value());
      return CompileRoutine(trace.graph(), outputs, options);
    };
    absl::StatusOr<Routine> alone = compile({y});
    if (!alone.ok()) return alone.status();
    absl::StatusOr<Routine> with_jacobians = compile(trace.WithJacobians(y));
    if (!with_jacobians.ok()) return with_jacobians.status();
    return BasicCeresCost(*std::move(alone), *std::move(with_jacobians), !valid.literal());
  }

  // For Problem::AddResidualBlock, which takes ownership. It shares the compiled code, may outlive
  // this object, and may be evaluated from many threads.
  ceres::CostFunction* New(const Data& data) const { return new Block(*this, data); }
  ceres::CostFunction* New() const
    requires(kData == 0)
  {
    return New({});
  }

 private:
  static constexpr size_t kBlockCount = sizeof...(kBlocks);
  static constexpr size_t kInputs = kBlockCount + (kData > 0 ? 1 : 0);

  class Block;

  BasicCeresCost(Routine alone, Routine with_jacobians, bool may_be_invalid)
      : alone_(std::move(alone)),
        with_jacobians_(std::move(with_jacobians)),
        may_be_invalid_(may_be_invalid) {}

  Routine alone_;
  Routine with_jacobians_;
  bool may_be_invalid_;  // Then a last output says whether the result is valid.
};

template <int kData, int kResiduals, int... kBlocks>
class BasicCeresCost<kData, kResiduals, kBlocks...>::Block final
    : public ceres::SizedCostFunction<kResiduals, kBlocks...> {
 public:
  Block(BasicCeresCost cost, const Data& data) : cost_(std::move(cost)), data_(data) {}

  bool Evaluate(const double* const* parameters, double* residuals,
                double** jacobians) const override {
    std::array<const void*, kBlockCount + 1> inputs;
    std::copy_n(parameters, kBlockCount, inputs.begin());
    inputs.back() = data_.data();

    std::array<void*, kBlockCount + 2> outputs = {residuals};
    size_t count = 1;
    // Ceres gives no room for the Jacobians of constant blocks.
    std::array<double, kResiduals*(kBlocks + ...)> unwanted;
    if (jacobians != nullptr) {
      for (double* spare = unwanted.data(); const int size : {kBlocks...}) {
        outputs[count] = jacobians[count - 1] != nullptr ? jacobians[count - 1] : spare;
        ++count;
        spare += kResiduals * size;
      }
    }
    bool valid = true;
    if (cost_.may_be_invalid_) outputs[count++] = &valid;
    const Routine& routine = jacobians != nullptr ? cost_.with_jacobians_ : cost_.alone_;
    return routine.Run({inputs.data(), kInputs}, {outputs.data(), count}).ok() && valid;
  }

 private:
  BasicCeresCost cost_;
  Data data_;
};

// The sizes are those of AutoDiffCostFunction: the residuals, and then each parameter block.
template <int kResiduals, int... kBlocks>
using CeresCost = BasicCeresCost<0, kResiduals, kBlocks...>;

}  // namespace pullback

// Every row of the op table with its derivatives, for as many examples as make it unrolled, a nest
// of one tile, and a nest of several.
#include "base/strided.h"
#include "ops/table/instance.h"
#include "support/emitting.h"
#include "support/seeds.h"

namespace pullback::table {
namespace {

class EmittedOps : public EmitterTest, public testing::WithParamInterface<Row> {
 protected:
  // Every third example is the same.
  Values Mapped(int64_t examples, DType float_dtype) {
    graph = Graph();
    Values inputs;
    for (const Draw& draw : GetParam().inputs) {
      Extents shape = draw.shape;
      shape.insert(shape.begin(), examples);
      const Tensor data =
          RandomTensor(shape, inputs.size(), IsFloat(draw.dtype) ? float_dtype : draw.dtype,
                       draw.low, draw.high);
      for (int64_t example = 3; example < examples; example += 3) {
        internal::CopyElements(internal::RowOf(data, 0), internal::RowOf(data, example));
      }
      inputs.push_back(Data(data));
    }
    return Vmap(inputs, [&](X x) { return WithDerivatives(GetParam().build(x), x); });
  }

  static void ExpectTies(const std::vector<Tensor>& results) {
    for (size_t i = 0; i < results.size(); ++i) {
      const Numbers all = results[i].ToDoubles();
      const int64_t size = results[i].size() / results[i].shape()[0];
      for (int64_t at = 3 * size; at < std::ssize(all); at += 3 * size) {
        ASSERT_TRUE(Near(Numbers(&all[at], &all[at] + size), {all.begin(), all.begin() + size}, 0))
            << "example " << at / size << " of output " << i;
      }
    }
  }

  void ExpectLikeTheKernels(int64_t examples, DType float_dtype) {
    const Values outputs = Mapped(examples, float_dtype);
    const auto run = [&](CompileOptions options) {
      options.training = true;
      graph.state().set_step(0);
      return Compute(graph, outputs, {}, options);
    };
    const std::vector<Tensor> expected = run({.machine_code = false});
    const bool narrow = float_dtype == kFloat32 || outputs[0].dtype() == kFloat32;
    for (const std::string& set : EmittingSets()) {
      SCOPED_TRACE(testing::Message()
                   << examples << " in " << DTypeName(float_dtype) << " on " << set);
      const std::vector<Tensor> actual = run({.instruction_set = set});
      EXPECT_TRUE(AllNear(actual, expected, narrow ? 1e-3 : 100 * GetParam().float64_tolerance));
      const bool draws = graph.state().step() > 0;
      if (!draws) ExpectTies(actual);
    }
  }
};

TEST_P(EmittedOps, MatchTheKernelsAndKeepTiesUnderVmap) {
  const Instance single(GetParam(), kFloat32);
  if (single.graph.CountOps().contains("WithUpdates")) GTEST_SKIP() << "Vmap refuses updates";
  int64_t elements = ElementCount(GetParam().shape);
  for (const Tensor& input : single.data) elements += input.size();
  for (uint64_t seed : Seeds(3)) {
    seed += GetParam().name.size();  // So that a share of the seeds still meets every size.
    constexpr std::array<int64_t, 3> kElements = {0, 4000, 20'000};
    ExpectLikeTheKernels(kElements[seed % 3] / elements + 4 + static_cast<int64_t>(seed % 17),
                         seed % 2 == 0 ? kFloat32 : kFloat64);
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, EmittedOps, testing::ValuesIn(AllRows()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace pullback::table

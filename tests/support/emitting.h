// For tests of machine code.
#pragma once

#include "cpu/emit/assembler.h"
#include "support/testing.h"

namespace pullback {

// The instruction sets of this CPU that machine code is made for.
inline std::vector<std::string> EmittingSets() {
  std::vector<std::string> names;
  for (const internal::InstructionSet& set : internal::AvailableInstructionSets()) {
    if (internal::emit::DialectOf(set, kFloat32)) names.push_back(set.name);
  }
  return names;
}

inline testing::AssertionResult AllNear(const std::vector<Tensor>& actual,
                                        const std::vector<Tensor>& expected, double tolerance) {
  for (size_t i = 0; i < expected.size(); ++i) {
    testing::AssertionResult near = Near(actual.at(i), expected[i].ToDoubles(), tolerance);
    if (!near) return near << " in output " << i;
  }
  return testing::AssertionSuccess();
}

class EmitterTest : public GraphTest {
 protected:
  void SetUp() override {
    if (EmittingSets().empty()) GTEST_SKIP() << "no machine code is made for this CPU";
  }

  // Also fails if the program has no machine code, since it would then test nothing.
  std::vector<Tensor> Emitted(const Values& outputs, const std::string& set) {
    graph.state().set_step(0);
    const Program program = Ok(Compile(graph, outputs, {.instruction_set = set}));
    EXPECT_GT(Ok(program.Summarize()).code_bytes, 0);
    return Ok(program.Run());
  }

  testing::AssertionResult MatchesThePlainEvaluator(const Values& outputs, double tolerance) {
    graph.state().set_step(0);
    const std::vector<Tensor> expected = ComputePlainly(graph, outputs);
    for (const std::string& set : EmittingSets()) {
      testing::AssertionResult near = AllNear(Emitted(outputs, set), expected, tolerance);
      if (!near) return near << " on " << set;
    }
    return testing::AssertionSuccess();
  }
};

}  // namespace pullback

#include "cpu/kernels/targets.h"

#include "absl/strings/ascii.h"

namespace pullback::internal {

std::vector<InstructionSet> AvailableInstructionSets() {
  // Asking the CPU takes hundreds of microseconds in a virtual machine.
  static const std::vector<int64_t> kTargets = hwy::SupportedAndGeneratedTargets();
  std::vector<InstructionSet> sets;
  for (const int64_t target : kTargets) {
    sets.push_back(
        {target, target == HWY_AVX3 ? "avx512" : absl::AsciiStrToLower(hwy::TargetName(target))});
  }
  return sets;
}

}  // namespace pullback::internal

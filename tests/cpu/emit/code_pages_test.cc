#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

#include "support/emitting.h"

namespace pullback {
namespace {

// Of this process's mappings that no file backs.
int64_t MappedBytes(const std::string& permissions) {
  std::ifstream maps("/proc/self/maps");
  int64_t bytes = 0;
  for (std::string line; std::getline(maps, line);) {
    std::istringstream fields(line);
    int64_t first = 0;
    int64_t end = 0;
    std::array<std::string, 5> rest;  // Permissions, offset, device, inode and name.
    (fields >> std::hex >> first).ignore() >> end;
    for (std::string& field : rest) fields >> field;
    if (rest[0].starts_with(permissions) && rest[4].empty()) bytes += end - first;
  }
  return bytes;
}

// From now on, an mprotect that asks for all of `protection` fails in this process.
bool Forbid(uint32_t protection) {
  std::array<sock_filter, 7> steps = {{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_mprotect, 0, 4),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args[2])),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, protection),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, protection, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EACCES),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog filter = {steps.size(), steps.data()};
  return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0;
}

class CodePages : public EmitterTest {
 protected:
  // The loop is too large to unroll, so its body has a plan and pages of its own.
  Program Compiled(CompileOptions options = {}) {
    const auto step = [&](const Values& now, const Values&) {
      return ScanResult{{now[0] * 2 + Sum(x * x)}};
    };
    const Value last = Scan({Data(Tensor(kFloat32, {5000}))}, {}, step, {.length = 3}).carries[0];
    options.threads = 1;
    return Ok(Compile(graph, {Max(last) * 2 + 1}, options));
  }
  bool RunsRight(const Program& program, int64_t n) const {
    return Ok(program.Run({{x, MakeTensor({n}, Numbers(n, 1))}}))[0].item() == 14.0 * n + 1;
  }

  void ExpectInAChildThatForbids(uint32_t protection, bool has_code) {
    constexpr int kNoFilters = 2;
    const pid_t child = fork();
    if (child == 0) {
      if (!Forbid(protection)) _exit(kNoFilters);
      const Program program = Compiled();
      const bool emitted = Ok(program.Summarize({{"n", 3}})).code_bytes > 0;
      _exit(RunsRight(program, 3) && emitted == has_code ? 0 : 1);
    }
    int status = -1;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    if (WEXITSTATUS(status) == kNoFilters) GTEST_SKIP() << "this system has no seccomp filters";
    EXPECT_EQ(status, 0);
  }

  Value x = graph.Input("x", kFloat32, {"n"});
};

TEST_F(CodePages, AreNotWritableAndGoWithTheirPlan) {
  const int64_t before = MappedBytes("r-x");
  {
    const Program program = Compiled();
    ASSERT_TRUE(RunsRight(program, 3));
    EXPECT_GT(MappedBytes("r-x"), before);
    EXPECT_LE(MappedBytes("r-x"), before + Ok(program.Summarize({{"n", 3}})).code_bytes);
    EXPECT_EQ(MappedBytes("rwx"), 0);
  }
  EXPECT_EQ(MappedBytes("r-x"), before);
}

TEST_F(CodePages, CountAgainstTheCachesBudget) {
  const auto code_pages = [] { return MappedBytes("r-x") + MappedBytes("r--"); };
  const int64_t budget =
      10 * Ok(Compile(graph, {Sum(x * x + 1)})->Summarize({{"n", 3}})).code_bytes;
  const Program program =
      Ok(Compile(graph, {Sum(x * x + 1)}, {.threads = 1, .cache_bytes = budget}));
  const int64_t before = code_pages();
  for (int64_t n = 1; n < 60; ++n) Ok(program.Run({{x, Tensor(kFloat32, {n})}}));
  EXPECT_GT(code_pages(), before);
  EXPECT_LE(code_pages(), before + budget);
}

TEST_F(CodePages, OutliveTheProgramInARunnerThatHasMoved) {
  const std::vector<float> ones(3, 1);
  float result = 0;
  Runner first = Ok(Compiled().Prepare({{x, ones}}, {&result}));
  Runner second = std::move(first);
  Ok(second.Run());
  EXPECT_EQ(result, 43);
  // NOLINTNEXTLINE(*-use-after-move,*.Move)
  EXPECT_THAT(first.Run(), FailsWith("moved"));
}

TEST_F(CodePages, AreNotMadeWhenTurnedOff) {
  const int64_t before = MappedBytes("r-x");
  const Program program = Compiled({.machine_code = false});
  EXPECT_TRUE(RunsRight(program, 3));
  EXPECT_EQ(MappedBytes("r-x"), before);
}

TEST_F(CodePages, AreNeverAskedToBeWritableAndExecutableAtOnce) {
  ExpectInAChildThatForbids(PROT_WRITE | PROT_EXEC, true);
}

TEST_F(CodePages, GiveWayToKernelsWhereTheSystemRefusesThem) {
  ExpectInAChildThatForbids(PROT_EXEC, false);
}

}  // namespace
}  // namespace pullback

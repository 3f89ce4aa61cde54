// How programs that call JoinMpi begin and end. mpi/rank.cc is the program.
#include "support/mpi.h"

#include <oneapi/tbb/info.h>

#include "support/testing.h"

namespace pullback {
namespace {

using testing::AllOf;
using testing::HasSubstr;

class MpiJob : public testing::Test {
 protected:
  void SetUp() override {
    if (!kHasMpi) GTEST_SKIP() << "this build has no MPI";
  }

  // What the ranks print, and then "succeeded" or "failed".
  std::string Run(const std::string& launcher, const std::string& part) const {
    const auto program =
        std::filesystem::path(PULLBACK_COMMAND).replace_filename("pullback_mpi_rank");
    const std::string log = folder / "log.txt";
    const std::string command = launcher + " --timeout 60 --mca odls_base_sigkill_timeout 0 '" +
                                program.string() + "' " + part + " >'" + log + "' 2>&1";
    const int status = std::system(command.c_str());  // NOLINT(*-mt-unsafe)
    return ReadWholeFile(log) + (status == 0 ? "succeeded" : "failed");
  }

  TempFolder folder;
};

TEST_F(MpiJob, EndsWhenOneRankReturnsAnError) {
  for (const char* part : {"fail-before", "fail-while", "fail-in-own-mpi"}) {
    EXPECT_THAT(Run(MpiRun(2), part), AllOf(HasSubstr("no data here"), HasSubstr("rank 1 has left"),
                                            testing::EndsWith("failed")));
  }
}

TEST_F(MpiJob, MayJoinAgainUntilTheProgramEndsMpi) {
  EXPECT_THAT(Run(MpiRun(2), "join-again"),
              AllOf(HasSubstr("first 0"), HasSubstr("second 0"), HasSubstr("on machine 0"),
                    HasSubstr("on machine 1"), HasSubstr("refusals 2"),
                    HasSubstr("cannot start again"), testing::EndsWith("succeeded")));
}

TEST_F(MpiJob, AddsInTheOrderOfTheRanks) { EXPECT_EQ(Run(MpiRun(4), "sum"), "succeeded"); }

TEST_F(MpiJob, HasAllTheCoresUnlessTheUserBindsIt) {
  const int all = tbb::info::default_concurrency();
  if (all == 1) GTEST_SKIP() << "there is one core";
  EXPECT_EQ(Run(MpiRun(1, ""), "threads"), "threads " + std::to_string(all) + "\nsucceeded");
  EXPECT_EQ(Run(MpiRun(1, "--bind-to hwthread"), "threads"), "threads 1\nsucceeded");
  EXPECT_THAT(
      Run(MpiRun(1, ""), "threads-too-late"),
      testing::AnyOf(HasSubstr("call JoinMpi first"), HasSubstr("before " + std::to_string(all))));
}

}  // namespace
}  // namespace pullback

// Random graphs that do not round, at sizes on both sides of each of the emitter's thresholds.
#include "support/exact_graph.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "base/round_up.h"
#include "base/strided.h"
#include "support/emitting.h"
#include "support/seeds.h"

namespace pullback {
namespace {

// A copy of an array whose first or last element is next to a page that cannot be read. No
// sanitizer sees what machine code touches.
class Fenced {
 public:
  Fenced(const TensorView& given, bool at_end) {
    const int64_t page = sysconf(_SC_PAGESIZE);
    const int64_t width = SizeOf(given.dtype());
    const auto [low, high] = internal::RangeOf(given.shape(), given.strides());
    const int64_t bytes = (high - low + 1) * width;
    const int64_t open = internal::RoundUp(bytes, page);
    void* const mapped =
        mmap(nullptr, open + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    pages_ = {static_cast<std::byte*>(mapped),
              [=](std::byte* all) { munmap(all, open + 2 * page); }};
    EXPECT_EQ(mprotect(pages_.get() + page, open, PROT_READ | PROT_WRITE), 0);
    std::byte* const first = pages_.get() + page + (at_end ? open - bytes : 0);
    std::memcpy(first, static_cast<const std::byte*>(given.data()) + low * width, bytes);
    view_.emplace(given.dtype(), first - low * width, given.shape(), given.strides());
  }

  const TensorView& view() const { return view_.value(); }

 private:
  std::shared_ptr<std::byte> pages_;
  std::optional<TensorView> view_;
};

// Into outputs with any strides, whose gaps must stay as they were.
void ExpectRunGives(const ExactGraph& exact, const Program& program,
                    const std::vector<Tensor>& expected, double tolerance,
                    std::mt19937_64& random) {
  std::vector<Strewn> actual;
  for (const Tensor& tensor : expected) actual.emplace_back(tensor.shape(), tensor.dtype(), random);
  std::vector<Strewn> wanted = actual;
  std::vector<MutableTensorView> views;
  for (Strewn& output : actual) views.push_back(output.view());
  std::vector<Fenced> inputs;
  std::vector<Feed> feeds = exact.feeds;
  for (Feed& feed : feeds) feed.data = inputs.emplace_back(feed.data, random() % 4 != 0).view();
  Ok(random() % 2 == 0 ? program.RunInto(feeds, views) : Ok(program.Prepare(feeds, views)).Run());
  for (size_t i = 0; i < expected.size(); ++i) {
    internal::CopyElements(expected[i], wanted[i].view());
    ASSERT_TRUE(Near(actual[i].memory, wanted[i].memory.ToDoubles(), tolerance)) << "output " << i;
  }
}

void ExpectMatchThePlainEvaluator(uint64_t count, const ExactOptions& options) {
  for (const uint64_t seed : Seeds(count)) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    const ExactGraph exact(seed, options);
    Values outputs = exact.outputs;
    for (const auto& [name, next] : exact.updates) outputs.push_back(next);
    std::vector<Tensor> expected = ComputePlainly(exact.graph, outputs, exact.feeds);
    const std::vector<Tensor> next_state(expected.end() - std::ssize(exact.updates),
                                         expected.end());
    expected.resize(exact.outputs.size());
    outputs.resize(exact.outputs.size());
    outputs[0] = exact.updating;

    State state = exact.graph.state();
    const State before = Ok(state.Clone());
    std::mt19937_64 random(seed);
    for (const std::string& set : EmittingSets()) {
      SCOPED_TRACE(set);
      state.set_step(0);
      for (const auto& [name, next] : exact.updates) Ok(state.Set(name, Ok(before.Get(name))));
      ExpectRunGives(exact, Ok(Compile(exact.graph, outputs, {.instruction_set = set})), expected,
                     options.derivatives ? 1e-6 : 0, random);
      for (size_t i = 0; const auto& [name, next] : exact.updates) {
        EXPECT_TRUE(Near(Ok(state.Get(name)), next_state[i++].ToDoubles(), 0)) << name;
      }
    }
  }
}

using ExactGraphs = EmitterTest;

TEST_F(ExactGraphs, OfSmallArrays) {
  ExpectMatchThePlainEvaluator(100, {{2, 4, 7, 8, 9, 15, 16, 17, 33}, {1, 2, 3, 4, 5, 8}});
}

TEST_F(ExactGraphs, AroundTheLargestArrayThatIsUnrolled) {
  ExpectMatchThePlainEvaluator(40, {{128, 129, 512, 683, 2047, 2048, 2049}, {1, 2, 3, 4, 16, 17}});
}

TEST_F(ExactGraphs, OfManyShortRows) {
  ExpectMatchThePlainEvaluator(40, {{1025, 2500, 4099, 8192, 9001}, {1, 2, 3, 4, 5}});
}

TEST_F(ExactGraphs, AroundTheLongestAxisThatIsUnrolled) {
  ExpectMatchThePlainEvaluator(40, {{19, 70, 301}, {2, 9, 15, 16, 17, 32, 33, 100}});
}

TEST_F(ExactGraphs, WithUpdatesInPlace) {
  ExpectMatchThePlainEvaluator(80, {{5, 17, 100, 2049, 5003}, {1, 2, 3, 8}, 0, true});
}

TEST_F(ExactGraphs, WithMoreCarriesThanRegisters) {
  ExpectMatchThePlainEvaluator(60, {{1, 2, 3, 8, 17}, {1, 2, 3}, 50});
}

TEST_F(ExactGraphs, WithLoopsOverLargerArrays) {
  ExpectMatchThePlainEvaluator(30, {{16, 33, 130, 700}, {1, 2, 4}, 3, true});
}

TEST_F(ExactGraphs, WithDerivatives) {
  ExpectMatchThePlainEvaluator(60, {{2, 5, 9, 17}, {1, 2, 3, 4}, 3, false, true});
  ExpectMatchThePlainEvaluator(10, {{300, 2049}, {1, 2, 3, 4}, 0, false, true});
}

}  // namespace
}  // namespace pullback

#include "cpu/schedule/recompute.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_map.h"
#include "cpu/lower/loop_builder.h"

namespace pullback::internal {
namespace {

// Smaller arrays stay near the cores.
constexpr int64_t kSmallestRecomputedBytes = kL2Bytes / 2;
// Writing an array and reading it back takes about as long as this many maps within a nest.
constexpr int kMostMapsRepeated = 12;

// Whether a kernel and machine code give the same bits for it, as a comparison of the two may need.
bool IsCheapAndExact(const Operation& operation) {
  const Primitive primitive = operation.computes;
  const bool may_contract = operation.node->origin->derivative &&
                            (primitive == Primitive::kAdd || primitive == Primitive::kSub);
  return operation.kind == Operation::Kind::kMap && IsElementwise(primitive) &&
         !TraitsOf(primitive).costly && !may_contract && !operation.can_fail();
}

// What it takes to have an array in a later stage.
struct Recipe {
  absl::InlinedVector<int, 4> maps;     // The buffers that are computed again, its own included.
  absl::InlinedVector<int, 2> sources;  // The large ones that are read for it.
  bool possible = false;
};

void AddDistinct(auto& to, std::span<const int> buffers) {
  for (const int buffer : buffers) {
    if (std::ranges::count(to, buffer) == 0) to.push_back(buffer);
  }
}

class Recomputation {
 public:
  Recomputation(Loops& loops, const Dependencies& dependencies)
      : loops_(loops),
        recipes_(loops.buffers.size()),
        stored_(loops.buffers.size()),
        pinned_(loops.buffers.size()) {
    for (size_t id = 0; id < stored_.size(); ++id) {
      const Buffer& buffer = loops.buffers[id];
      stored_[id] = pinned_[id] = buffer.home != Home::kArena || buffer.packed;
    }
    for (size_t reader = 0; reader < dependencies.size(); ++reader) {
      for (const auto [id, local] : dependencies[reader]) {
        const int written = loops.operations[loops.buffers[id].writers.front()].stage;
        if (!local) pinned_[id] = true;
        if (!local || written < loops.operations[reader].stage) stored_[id] = true;
      }
    }
  }

  bool Run() && {
    bool spares_any = false;
    for (const Operation& operation : loops_.operations) {
      if (!IsCheapAndExact(operation)) continue;
      const int id = operation.arrays[0].buffer;
      recipes_[id] = RecipeOf(operation);
      if (!recipes_[id].possible || !stored_[id]) continue;
      stored_[id] = false;
      spares_any = true;
    }
    if (!spares_any) return false;
    for (const Operation& operation : loops_.operations) Add(operation);
    KeepNeeded();
    return true;
  }

 private:
  Recipe RecipeOf(const Operation& map) const {
    const int id = map.arrays[0].buffer;
    const Buffer& result = loops_.buffers[id];
    if (pinned_[id] || result.is_shared() || result.writers.size() != 1 ||
        result.size * SizeOf(kFloat32) < kSmallestRecomputedBytes) {
      return {};
    }
    Recipe recipe = {.maps = {id}};
    for (const Access& operand : map.operands()) {
      const Buffer& buffer = loops_.buffers[operand.buffer];
      if (buffer.is_shared()) return {};
      if (const Recipe& own = recipes_[operand.buffer]; own.possible) {
        AddDistinct(recipe.maps, own.maps);
        AddDistinct(recipe.sources, own.sources);
      } else if (4 * buffer.size > result.size) {
        // To read the state later on would keep it from being updated in place.
        if (!stored_[operand.buffer] || buffer.home == Home::kState) return {};
        AddDistinct(recipe.sources, std::array{operand.buffer});
      }
    }
    int64_t read = 0;
    for (const int source : recipe.sources) read += loops_.buffers[source].size;
    recipe.possible = std::ssize(recipe.maps) <= kMostMapsRepeated && read <= 2 * result.size;
    return recipe;
  }

  void Add(Operation operation) {
    for (Access& operand : std::span(operation.arrays).subspan(operation.result_count)) {
      operand.buffer = InStage(operand.buffer, operation.stage);
    }
    operations_.push_back(std::move(operation));
  }

  // The buffer, or one that is computed again in this stage.
  int InStage(int id, int stage) {
    if (!recipes_[id].possible) return id;
    const Operation& writer = loops_.operations[loops_.buffers[id].writers[0]];
    if (writer.stage == stage) return id;
    const auto [known, is_new] =
        repeats_.try_emplace({id, stage}, static_cast<int>(loops_.buffers.size()));
    const int repeat = known->second;
    if (is_new) {
      loops_.buffers.push_back({loops_.buffers[id].dtype, loops_.buffers[id].size});
      Operation again = writer;
      again.stage = stage;
      again.arrays[0].buffer = repeat;
      Add(std::move(again));
    }
    return repeat;
  }

  // Drops the maps whose readers have all gone, and numbers the operations anew.
  void KeepNeeded() {
    std::vector<bool> read(loops_.buffers.size());
    loops_.operations.clear();
    for (Operation& operation : std::views::reverse(operations_)) {
      const size_t result = operation.arrays[0].buffer;
      if (result < recipes_.size() && recipes_[result].possible && !read[result]) continue;
      for (const Access& operand : operation.operands()) read[operand.buffer] = true;
      loops_.operations.push_back(std::move(operation));
    }
    std::ranges::reverse(loops_.operations);
    for (Buffer& buffer : loops_.buffers) buffer.writers = {}, buffer.readers = {};
    for (int index = 0; index < std::ssize(loops_.operations); ++index) NoteUses(loops_, index);
  }

  Loops& loops_;
  // For each of the buffers that there were at first.
  std::vector<Recipe> recipes_;
  std::vector<bool> stored_;
  std::vector<bool> pinned_;  // Stored for a reader that cannot fuse with a writer.
  std::vector<Operation> operations_;
  absl::flat_hash_map<std::pair<int, int>, int> repeats_;  // By buffer and stage.
};

}  // namespace

bool Recompute(Loops& loops, const Dependencies& dependencies) {
  return Recomputation(loops, dependencies).Run();
}

}  // namespace pullback::internal

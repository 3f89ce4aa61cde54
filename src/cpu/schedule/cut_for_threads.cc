// A fused group can only be cut by its rows, and every tile reads all the weights. With many
// threads a large product is better off in a stage of its own, where a task has some rows and some
// columns. So is work that a sum across the rows would hold to its few tasks.
#include "cpu/schedule/cut_for_threads.h"

#include <algorithm>
#include <bit>

#include "cpu/schedule/choose_tiles.h"

namespace pullback::internal {
namespace {

// ChooseTiles provides for this many.
constexpr int kFewThreads = 2;
// Work leaves its group only if each task spends this long on it, since that costs two more
// hand-overs.
constexpr double kNanosecondsWorthAStage = 4 * kNanosecondsPerChunk;

size_t RowLoop(const Operation& product) { return product.loops.size() - kKernelLoops; }
size_t ColumnLoop(const Operation& product) { return product.loops.size() - 1; }

// One that the tiles leave whole, and the longer if there are two.
size_t StripLoop(const Operation& product) {
  const size_t rows = RowLoop(product);
  const size_t columns = ColumnLoop(product);
  const bool by_rows = product.split == columns ||
                       (product.split != rows && product.loops[rows] >= product.loops[columns]);
  return by_rows ? rows : columns;
}

// What the kernel takes at once of its rows or columns.
int64_t UnitOf(const Operation& product, size_t loop) {
  return loop == RowLoop(product) ? kProductTileRows
                                  : kNarrowestStripBytes / SizeOf(product.node->types[0].dtype);
}

bool IsPlainProduct(const Operation& operation) {
  return operation.computes == Primitive::kBatchMatMul && operation.nest < 0;
}

class Cutter {
 public:
  Cutter(Loops& loops, int threads) : loops_(loops), threads_(threads) {}

  void Run() {
    const std::vector<Group> groups = std::exchange(loops_.groups, {});
    for (auto first = groups.begin(); first != groups.end();) {
      const auto last = std::find_if(first, groups.end(),
                                     [&](const Group& g) { return g.stage != first->stage; });
      CutStage({first, last});
      first = last;
    }
    for (Operation& operation : loops_.operations) operation.stage = Shifted(operation.stage);
    for (int number = 0; const Group& group : loops_.groups) {
      for (const int index : group.operations) {
        loops_.operations[index].stage = group.stage;
        loops_.operations[index].group = number;
      }
      ++number;
    }
  }

 private:
  int Shifted(int stage) const {
    return stage + static_cast<int>(std::ranges::lower_bound(followed_, stage) - followed_.begin());
  }

  void CutStage(std::span<const Group> stage) {
    double all = 0;
    for (const Group& group : stage) all += group.operations.empty() ? 0 : group.nanoseconds;
    const auto first = std::ssize(loops_.groups);
    size_t most_pieces = 1;
    for (const Group& group : stage) {
      std::vector<Group> pieces = Cut(group, all > 0 ? threads_ * group.nanoseconds / all : 0);
      most_pieces = std::max(most_pieces, pieces.size());
      for (int number = Shifted(group.stage); Group & piece : pieces) {
        piece.stage = number++;
        loops_.groups.push_back(std::move(piece));
      }
    }
    std::ranges::stable_sort(loops_.groups.begin() + first, loops_.groups.end(), {}, &Group::stage);
    followed_.insert(followed_.end(), most_pieces - 1, stage[0].stage);
  }

  static int64_t WantedTasks(const Group& group, double threads) {
    const double most = group.nanoseconds_to_share() / kNanosecondsPerChunk;
    return static_cast<int64_t>(
        std::min(std::bit_ceil(static_cast<uint64_t>(std::max(threads, 1.0))),
                 std::bit_floor(static_cast<uint64_t>(std::clamp(most, 1.0, kMostChunks)))));
  }

  bool Any(const Group& group, const auto& test) const {
    return std::ranges::any_of(group.operations,
                               [&](int index) { return test(loops_.operations[index]); });
  }

  // The rounding of a partial sum follows the tiles, and that of a host kernel may.
  bool KeepsItsTiles(const Group& group) const {
    return Any(group, [&](const Operation& operation) {
      return operation.kind == Operation::Kind::kCallout ||
             loops_.buffers[operation.arrays[0].buffer].partial;
    });
  }

  // `threads` is the group's share of them.
  std::vector<Group> Cut(const Group& group, double threads) {
    const int64_t wanted = WantedTasks(group, threads);
    if (group.operations.empty() || group.chunks >= wanted) return {group};
    const bool has_rows_enough =
        !KeepsItsTiles(group) && group.rows >= wanted * 2 * kProductTileRows;
    const bool stays_whole =
        has_rows_enough || group.repeats > 1 || group.stage < loops_.packing_stages;
    std::vector<Group> pieces = stays_whole ? std::vector{group} : TakeApart(group);
    for (Group& piece : pieces) {
      const int64_t tasks = WantedTasks(piece, threads);
      if (piece.repeats == 1 && IsLoneProduct(piece)) {
        TileInTwoDimensions(piece, tasks);
      } else if (!KeepsItsTiles(piece)) {
        ChooseTilesFor(tasks, loops_, piece);
      }
    }
    return pieces;
  }

  bool IsLoneProduct(const Group& group) const {
    return group.operations.size() == 1 && IsPlainProduct(loops_.operations[group.operations[0]]);
  }

  bool IsWorthAStage(const Group& piece) const {
    return piece.nanoseconds >= kNanosecondsWorthAStage * static_cast<double>(piece.chunks);
  }
  bool IsLargeProduct(const Group& piece) const {
    return IsLoneProduct(piece) && IsWorthAStage(piece);
  }

  // One piece for each kernel call or nest.
  std::vector<Group> CallsOf(const Group& group) const {
    Group blank = group;
    blank.operations.clear();
    blank.nanoseconds = 0;
    std::vector<Group> calls;
    for (int nest = -1; const int index : group.operations) {
      const Operation& operation = loops_.operations[index];
      if (std::exchange(nest, operation.nest) != operation.nest || nest < 0) calls.push_back(blank);
      calls.back().operations.push_back(index);
      calls.back().nanoseconds += operation.nanoseconds;
    }
    return calls;
  }

  // Joins the neighbours that `belong` together, unless one is a large product.
  std::vector<Group> Joined(std::vector<Group> pieces, const auto& belong) const {
    std::vector<Group> joined;
    for (Group& piece : pieces) {
      if (joined.empty() || IsLargeProduct(joined.back()) || IsLargeProduct(piece) ||
          !belong(joined.back(), piece)) {
        joined.push_back(std::move(piece));
        continue;
      }
      std::ranges::copy(piece.operations, std::back_inserter(joined.back().operations));
      joined.back().nanoseconds += piece.nanoseconds;
    }
    return joined;
  }

  std::vector<Group> TakeApart(const Group& group) {
    const auto are_free = [&](const Group& a, const Group& b) {
      return !KeepsItsTiles(a) && !KeepsItsTiles(b);
    };
    const auto gains_alone = [&](const Group& piece) {
      return !KeepsItsTiles(piece) && IsWorthAStage(piece) && piece.rows > piece.chunks;
    };
    const std::vector<Group> pieces =
        Joined(Joined(CallsOf(group), are_free),
               [&](const Group& a, const Group& b) { return !gains_alone(a) && !gains_alone(b); });
    if (pieces.size() == 1) return {group};
    for (const Group& piece : pieces) StoreWhatLeaves(piece);
    return pieces;
  }

  void StoreWhatLeaves(const Group& piece) {
    const auto is_inside = [&](int user) { return std::ranges::count(piece.operations, user) > 0; };
    for (const int index : piece.operations) {
      for (const Access& result : loops_.operations[index].results()) {
        Buffer& buffer = loops_.buffers[result.buffer];
        if (buffer.home == Home::kScratch && !(std::ranges::all_of(buffer.readers, is_inside) &&
                                               std::ranges::all_of(buffer.writers, is_inside))) {
          buffer.home = Home::kArena;
        }
      }
    }
  }

  // A square task reads the least of both operands, so the longer side is halved each time.
  void TileInTwoDimensions(Group& group, int64_t tasks) const {
    const Operation& product = loops_.operations[group.operations[0]];
    const size_t across = StripLoop(product);
    const int64_t strip_units = DivideUp(product.loops[across], UnitOf(product, across));
    if (KeepsItsTiles(group) || product.split < RowLoop(product)) {
      if (!KeepsItsTiles(group)) ChooseTilesFor(tasks, loops_, group);
      group.strips = std::min(strip_units, DivideUp(tasks, group.chunks));
      return;
    }
    const int64_t unit = UnitOf(product, product.split);
    int64_t tiles = 1;
    while (tiles * group.strips < tasks) {
      const int64_t height = product.rows() / tiles;
      const int64_t width = product.loops[across] / group.strips;
      if (2 * group.strips <= strip_units && (width > height || height < 2 * unit)) {
        group.strips *= 2;
      } else if (height >= 2 * unit) {
        tiles *= 2;
      } else {
        break;
      }
    }
    group.rows = product.rows();
    group.tile_rows = DivideUp(group.rows, tiles);
    if (product.split == ColumnLoop(product)) {
      group.tile_rows = std::min(group.rows, RoundUp(group.tile_rows, unit));
    }
    group.chunks = group.tiles();
  }

  Loops& loops_;
  int threads_;
  std::vector<int> followed_;  // For each stage that is added, the old one that it comes after.
};

}  // namespace

void CutForThreads(Loops& loops, int threads) {
  if (threads > kFewThreads) Cutter(loops, threads).Run();
}

Operation StripOf(Operation product, int64_t strip, int64_t strips) {
  const size_t loop = StripLoop(product);
  const int64_t unit = UnitOf(product, loop);
  const auto start = [&, all = product.loops[loop]](int64_t number) {
    return std::min(all, number * DivideUp(all, unit) / strips * unit);
  };
  for (Access& access : product.arrays) access.offset += start(strip) * access.strides[loop];
  product.loops[loop] = start(strip + 1) - start(strip);
  return product;
}

}  // namespace pullback::internal

#include "cpu/schedule/dependencies.h"

#include <numeric>

#include "cpu/machine.h"

namespace pullback::internal {
namespace {

// The most rows in which a buffer's writers all write it row by row, or 0.
std::vector<int64_t> FindWrittenRows(const Loops& loops) {
  std::vector<int64_t> rows(loops.buffers.size(), 0);
  std::vector<bool> scattered(loops.buffers.size());
  for (const Operation& operation : loops.operations) {
    for (const Access& result : operation.results()) {
      if (!IsRowwise(loops, operation, result)) scattered[result.buffer] = true;
      rows[result.buffer] =
          scattered[result.buffer] ? 0 : std::gcd(rows[result.buffer], operation.rows());
    }
  }
  return rows;
}

// A row may be this many times as large unless it makes larger tiles of a product, which needs its
// cache for its weights. Maps then still join in nests, and an image stays in L3.
constexpr int64_t kLargerRowsOfMaps = 4;

bool ShareEnoughRows(const Loops& loops, const Buffer& buffer, int64_t written,
                     const Operation& reader) {
  const int64_t shared = std::gcd(written, reader.rows());
  const auto coarsens = [&](const Operation& operation) {
    return operation.kind == Operation::Kind::kProduct && operation.rows() > shared;
  };
  const bool is_tight = coarsens(reader) || coarsens(loops.operations[buffer.writers[0]]);
  const int64_t largest = kLargestFusedRowBytes * (is_tight ? 1 : kLargerRowsOfMaps);
  return written == reader.rows() || shared >= kPlentyOfRows ||
         (shared >= kFewestRowsToSplit && buffer.bytes() / shared <= largest);
}

// What overwrites a buffer waits for its other readers, as though it needed their results.
void WaitForReaders(const Loops& loops, int writer, Dependencies& all) {
  for (const Access& result : loops.operations[writer].results()) {
    const int replaced = loops.buffers[result.buffer].replaces;
    if (replaced < 0) continue;
    for (const int reader : loops.buffers[replaced].readers) {
      if (reader != writer) {
        all[writer].push_back({loops.operations[reader].arrays[0].buffer, false});
      }
    }
  }
}

}  // namespace

Dependencies FindDependencies(const Loops& loops, bool fuse) {
  const std::vector<int64_t> written_rows = FindWrittenRows(loops);
  Dependencies all(loops.operations.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const Operation& reader = loops.operations[i];
    for (const Access& operand : reader.operands()) {
      const Buffer& buffer = loops.buffers[operand.buffer];
      if (buffer.writers.empty() || buffer.home == Home::kState || buffer.packed) continue;
      const int64_t rows = written_rows[operand.buffer];
      const bool local = fuse && rows != 0 && reader.kind != Operation::Kind::kCommit &&
                         IsRowwise(loops, reader, operand) &&
                         ShareEnoughRows(loops, buffer, rows, reader);
      all[i].push_back({operand.buffer, local});
    }
    WaitForReaders(loops, static_cast<int>(i), all);
  }
  return all;
}

}  // namespace pullback::internal

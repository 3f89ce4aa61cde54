#include "sparse/colouring.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "absl/container/inlined_vector.h"

namespace pullback::internal {
namespace {

class ColourSet {
 public:
  void Add(int colour) {
    Reserve(colour / kBits + 1);
    words_[colour / kBits] |= uint64_t{1} << colour % kBits;
  }
  void Add(const ColourSet& other) {
    Reserve(other.words_.size());
    for (size_t i = 0; i < other.words_.size(); ++i) words_[i] |= other.words_[i];
  }
  int FirstMissing() const {
    int colour = 0;
    for (const uint64_t word : words_) {
      colour += std::countr_one(word);
      if (~word != 0) break;
    }
    return colour;
  }

 private:
  static constexpr int kBits = 64;

  void Reserve(size_t words) { words_.resize(std::max(words, words_.size())); }

  absl::InlinedVector<uint64_t, 2> words_;
};

}  // namespace

IndexLists Transposed(const IndexLists& lists, int count) {
  IndexLists transposed(count);
  for (int index = 0; index < std::ssize(lists); ++index) {
    for (const int other : lists[index]) transposed[other].push_back(index);
  }
  return transposed;
}

// Two lines that meet at a position differ in colour if either is read there. Positions keep their
// colours and not their lines, so one that all lines cross costs no more than any other.
Colouring::Colouring(const IndexLists& lines, int length,
                     absl::FunctionRef<bool(int line, int position)> is_read)
    : colours(lines.size(), kNone) {
  std::vector<ColourSet> present(length);
  std::vector<ColourSet> read(length);
  for (int line = 0; line < std::ssize(lines); ++line) {
    if (std::ranges::none_of(lines[line], [&](int at) { return is_read(line, at); })) continue;
    ColourSet taken;
    for (const int at : lines[line]) taken.Add(is_read(line, at) ? present[at] : read[at]);
    const int colour = colours[line] = taken.FirstMissing();
    for (const int at : lines[line]) {
      present[at].Add(colour);
      if (is_read(line, at)) read[at].Add(colour);
    }
    count = std::max(count, colour + 1);
  }
}

// The whole lines take at least as many directions as meet at one position, and the rest as many as
// the longest of them has entries.
Separation SeparateLongest(const IndexLists& lines, int length) {
  std::vector<int> order(lines.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int line) { return lines[line].size(); });
  std::vector<size_t> meeting(length);
  size_t most_meeting = 0;
  std::vector<size_t> bounds;  // By how many lines are whole.
  for (const int line : order) {
    bounds.push_back(most_meeting + lines[line].size());
    for (const int at : lines[line]) most_meeting = std::max(most_meeting, ++meeting[at]);
  }
  bounds.push_back(most_meeting);

  // A second mode costs a pass of its own, which only halving the directions is sure to repay.
  auto best = std::ranges::min_element(bounds);
  const auto one_mode = bounds.front() <= bounds.back() ? bounds.begin() : bounds.end() - 1;
  if (2 * *best > *one_mode) best = one_mode;
  Separation separation = {std::vector<bool>(lines.size()), *best};
  for (const int line : std::span(order).first(best - bounds.begin())) {
    separation.whole[line] = true;
  }
  return separation;
}

}  // namespace pullback::internal

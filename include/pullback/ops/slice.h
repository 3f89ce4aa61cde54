// Ops that take arrays apart and put them together. A negative axis counts from the end.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <source_location>
#include <vector>

#include "pullback/value.h"

namespace pullback {

// As in Python: a negative bound counts from the end, and bounds are clamped.
struct SliceOptions {
  int64_t axis = 0;
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;
};
Value Slice(Operand x, const SliceOptions& options);

// Exactly `count` elements of an axis, `step` apart, from `start` on. All must be in range.
Value Narrow(Operand x, int64_t axis, const Dim& start, const Dim& count, int64_t step = 1);
// One position of an axis, without that axis. A negative index counts from the end.
Value Select(Operand x, int64_t axis, int64_t index);
Value Reverse(Operand x, int64_t axis);
// x with the elements that Slice would take replaced by `update`, which broadcasts to them.
Value UpdateSlice(Operand x, Operand update, const SliceOptions& options);

// Parts of the given sizes, which add up to the axis.
Values Split(Operand x, int64_t axis, const Shape& sizes);
// `count` parts of equal size.
Values SplitEvenly(Operand x, int64_t axis, int count);

Value Concat(const Values& parts, int64_t axis,
             std::source_location where = std::source_location::current());
// Joins arrays of one shape along a new axis.
Value Stack(const Values& parts, int64_t axis = 0,
            std::source_location where = std::source_location::current());
// The same with literals among the values, each of which fills their shape: `Stack({x, 0, -x})`.
Value Stack(std::initializer_list<Operand> parts, int64_t axis = 0,
            std::source_location where = std::source_location::current());
// Likewise along two new last axes, row by row: `StackMatrix({{c, -s}, {s, c}, {0, 1}})`.
Value StackMatrix(std::initializer_list<std::initializer_list<Operand>> rows,
                  std::source_location where = std::source_location::current());
// Repeats the whole array repeats[i] times along axis i.
Value Tile(Operand x, const Shape& repeats);

enum class PadMode : uint8_t {
  kConstant,
  kReflect,  // Mirrors about the edge element, which is not repeated.
  kEdge,
};
struct PadOptions {
  PadMode mode = PadMode::kConstant;
  Operand fill = 0;  // A scalar, for kConstant.
};
// Adds before[i] and after[i] elements to axis i.
Value Pad(Operand x, const Shape& before, const Shape& after, const PadOptions& options = {});

struct WindowOptions {
  int64_t step = 1;
  int64_t dilation = 1;
};
// Replaces an axis by two: each sliding window that fits whole, and its `size` elements.
Value Windows(Operand x, int64_t axis, const Dim& size, const WindowOptions& options = {});
// The transpose of Windows: adds the windows in `axis` and the next into one axis of `length`.
Value OverlapAdd(Operand x, int64_t axis, const Dim& length, const WindowOptions& options = {});

}  // namespace pullback

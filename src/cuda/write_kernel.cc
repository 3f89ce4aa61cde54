#include "cuda/write_kernel.h"

#include <cstring>
#include <map>

#include "absl/strings/str_join.h"

namespace pullback::internal::cuda {
namespace {

using Kind = Array::Kind;

// The prelude names its types as NumPy does.
std::string LiteralText(const Tensor& scalar) {
  uint64_t bits = 0;
  std::memcpy(&bits, scalar.data(), scalar.byte_size());
  return Text("FromBits<", scalar.dtype(), ">(", bits, "ull)");
}

// Positions are unsigned, so a negative stride wraps around to the right place.
std::string MappedText(const IndexMap& map, const std::string& position) {
  const IndexMap merged = MergeAxes(map);
  const Extents divisors = RowMajorStrides(merged.shape);
  std::string text = Text(merged.offset);
  for (size_t axis = 0; axis < merged.shape.size(); ++axis) {
    const int64_t stride = merged.strides[axis];
    if (stride == 0) continue;
    text += Text(stride < 0 ? " - " : " + ", position,
                 divisors[axis] == 1 ? "" : Text(" / ", divisors[axis]),
                 axis == 0 ? "" : Text(" % ", merged.shape[axis]),
                 stride == 1 ? "" : Text(" * ", std::abs(stride)));
  }
  return text.starts_with("0 + ") ? text.substr(4) : text;
}

// In the text, `a` is an array in memory, `v` a member's value, and `p` the thread's position.
class KernelWriter {
 public:
  explicit KernelWriter(const Arrays& arrays) : arrays_(arrays) {}

  KernelText Write(std::span<const Group* const> groups) && {
    if (arrays_[groups[0]->members[0]].is_commit()) {
      Line("if (*failure != ", kNoFailure, "u) return;");
    }
    for (const Group* group : groups) {
      const int64_t first = std::exchange(kernel_.blocks, kernel_.blocks + group->domain.blocks());
      Line("if (blockIdx.x < ", kernel_.blocks, ") {");
      Line("const Position block = blockIdx.x - ", first, ";");
      WriteGroup(*group);
      Line("return;\n}");
    }
    kernel_.definition = "(unsigned* failure, uint64 first_failure";
    for (size_t i = 0; const int array : kernel_.arrays) {
      kernel_.definition += Text(", ", arrays_[array].dtype, "* __restrict__ a", i++);
    }
    kernel_.definition += Text(") {\nusing Position = ", longest_ < INT32_MAX ? "uint32" : "uint64",
                               ";\n", body_, "}\n");
    return std::move(kernel_);
  }

 private:
  void Line(const auto&... pieces) { body_ += Text(pieces..., "\n"); }

  std::string NewName() { return Text("t", names_++); }

  std::string Let(const auto& type, const auto&... expression) {
    std::string name = NewName();
    Line("const ", type, " ", name, " = ", expression..., ";");
    return name;
  }

  std::string ValueOf(int member) {
    return Text("v", values_.emplace(member, values_.size()).first->second);
  }

  std::string Pointer(int array) {
    const auto [entry, is_new] = parameters_.emplace(array, parameters_.size());
    if (is_new) kernel_.arrays.push_back(array);
    longest_ = std::max(longest_, arrays_[array].size());
    return Text("a", entry->second);
  }

  // Every thread must reach the barriers, so one beyond the last row does that row again.
  void WriteGroup(const Group& group) {
    group_ = &group;
    phase_ = 0;
    const Domain& domain = group.domain;
    const int64_t rows_per_block = domain.rows_per_block();
    longest_ = std::max(longest_, domain.size());
    if (domain.length == 1) {
      Line("const Position p = block * ", kBlockThreads, " + threadIdx.x;");
      Line("if (p >= ", domain.size(), ") return;");
      for (const int member : group.members) WriteMember(member, "p", "");
      return;
    }
    const bool adjacent = domain.lanes_are_adjacent();
    const int64_t cut = adjacent ? domain.lanes() : rows_per_block;
    Line("const Position lane = threadIdx.x ", adjacent ? "% " : "/ ", cut, ";");
    Line("const Position row = Minimum<Position>(block * ", rows_per_block, " + threadIdx.x ",
         adjacent ? "/ " : "% ", cut, ", ", domain.rows() - 1, ");");
    std::map<int, std::vector<int>> phases;
    for (const int member : group.members) phases[arrays_[member].phase].push_back(member);
    for (const auto& [phase, members] : phases) WritePhase(phase, members);
  }

  bool IsPerRow(const Array& member) const { return member.size() != group_->domain.size(); }

  // What is known for the row, then one pass along it, then the reductions of that pass.
  void WritePhase(int phase, const std::vector<int>& members) {
    const Domain& domain = group_->domain;
    phase_ = phase;
    std::vector<int> along;
    for (const int index : members) {
      const Array& member = arrays_[index];
      if (member.kind == Kind::kReduce) {
        Line(member.dtype, " ", ValueOf(index), " = ", LiteralText(*member.value), ";");
      } else if (IsPerRow(member)) {
        WriteMember(index, "row", "if (lane == 0) ");
        continue;
      }
      along.push_back(index);
    }
    if (along.empty()) return;
    Line("for (Position k = lane; k < ", domain.length, "; k += ", domain.lanes(), ") {");
    Line("const Position p = (row / ", domain.inner, " * ", domain.length, " + k) * ", domain.inner,
         " + row % ", domain.inner, ";");
    for (const int index : along) {
      const Array& member = arrays_[index];
      if (member.kind == Kind::kReduce) {
        Line(ValueOf(index), " = ", member.function, "(", ValueOf(index), ", ",
             Read(member.operands[0], "p"), ");");
      } else {
        WriteMember(index, "p", "");
      }
    }
    Line("}");
    for (const int index : along) {
      if (arrays_[index].kind == Kind::kReduce) FinishReduction(index);
    }
  }

  void FinishReduction(int index) {
    const Domain& domain = group_->domain;
    const Array& member = arrays_[index];
    Line(ValueOf(index), " = AcrossLanes<", member.dtype, ", ", member.function, ">(",
         ValueOf(index), ", lane, ", domain.lanes(), ", ",
         domain.lanes_are_adjacent() ? 1 : domain.rows_per_block(), ");");
    if (member.stored) Line("if (lane == 0) ", Pointer(index), "[row] = ", ValueOf(index), ";");
  }

  void WriteMember(int index, const std::string& position, const char* condition) {
    const Array& member = arrays_[index];
    Line("const ", member.dtype, " ", ValueOf(index), " = ", Element(member, position), ";");
    if (member.stored) Line(condition, Pointer(index), "[", position, "] = ", ValueOf(index), ";");
  }

  // Fuse has made sure that a member of this group is read only where the thread has computed it.
  std::string Read(const View& view, std::string position) {
    const Array& source = arrays_[view.array];
    if (source.kind == Kind::kLiteral) return LiteralText(*source.value);
    if (source.group == arrays_[group_->members[0]].group &&
        (IsPerRow(source) || source.phase == phase_)) {
      return ValueOf(view.array);
    }
    for (const IndexMap& map : std::views::reverse(view.maps)) {
      longest_ = std::max({longest_, ElementCount(map.shape), source.size()});
      if (const std::string text = MappedText(map, position); text != position) {
        position = Let("Position", text);
      }
    }
    if (!source.inlined) return Text(Pointer(view.array), "[", position, "]");
    return Let(source.dtype, Element(source, position));
  }

  std::string Element(const Array& array, const std::string& position) {
    switch (array.kind) {
      case Kind::kIota: return position;
      case Kind::kConcat: return ConcatElement(array, position);
      case Kind::kGather: return GatherElement(array, position);
      case Kind::kLookup: return LookupElement(array, position);
      default: return MapElement(array, position);
    }
  }

  std::string MapElement(const Array& array, const std::string& position) {
    std::vector<std::string> operands;
    for (const View& operand : array.operands) operands.push_back(Read(operand, position));
    const std::string arguments = Text("(", absl::StrJoin(operands, ", "), ")");
    if (!array.failure.empty()) {
      Line("if (", array.function, "Refuses", arguments,
           ") atomicMin(failure, uint32(first_failure) + ", kernel_.failures.size(), ");");
      kernel_.failures.emplace_back(array.failure).place = array.node->origin->ToString();
    }
    return Text(array.function, array.function == "Cast" ? Text("<", array.dtype, ">") : "",
                arguments);
  }

  std::string ConcatElement(const Array& array, const std::string& position) {
    const int64_t inner = array.shape[2];
    const std::string outer = Let("Position", position, " / ", array.shape[1] * inner);
    const std::string within = Let("Position", position, " % ", array.shape[1] * inner);
    std::string value = NewName();
    Line(array.dtype, " ", value, ";");
    for (int64_t start = 0; const View& part : array.operands) {
      const int64_t size = part.shape()[1] * inner;
      Line(start == 0 ? "" : "} else ", &part == &array.operands.back()
                                            ? "{"
                                            : Text("if (", within, " < ", start + size, ") {"));
      Line(value, " = ",
           Read(part, Let("Position", outer, " * ", size, " + ", within, " - ", start)), ";");
      start += size;
    }
    Line("}");
    return value;
  }

  std::string GatherElement(const Array& array, const std::string& position) {
    const auto [batch, picks, width] = Domain::Of(array.shape);
    const View& data = array.operands[0];
    return Read(
        data, Let("Position", "(", position, " / ", picks * width, " * ", data.shape()[1], " + ",
                  Read(array.operands[1], position), ") * ", width, " + ", position, " % ", width));
  }

  std::string LookupElement(const Array& array, const std::string& position) {
    std::string text = Text(array.function, "(", position);
    for (const View& operand : array.operands) {
      text += Text(", ", Pointer(operand.array), " + ", operand.offset());
    }
    return Text(text, ", ", absl::StrJoin(array.parameters, ", "), ")");
  }

  const Arrays& arrays_;
  KernelText kernel_;
  std::string body_;
  std::map<int, size_t> parameters_;
  std::map<int, size_t> values_;
  int names_ = 0;
  int64_t longest_ = 0;  // Of all that a position counts through.
  const Group* group_ = nullptr;
  int phase_ = 0;
};

}  // namespace

KernelText WriteKernel(const Arrays& arrays, std::span<const Group* const> groups) {
  return KernelWriter(arrays).Write(groups);
}

}  // namespace pullback::internal::cuda

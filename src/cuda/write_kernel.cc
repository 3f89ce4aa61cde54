#include "cuda/write_kernel.h"

#include <map>

#include "absl/strings/substitute.h"
#include "codegen/arithmetic.h"
#include "cuda/elements.h"
#include "graph/op_def.h"

namespace pullback::internal::cuda {
namespace {

using Kind = Array::Kind;

// Of all that a position counts through.
int64_t LongestCount(const Arrays& arrays, const Group& group) {
  int64_t longest = group.domain.size();
  const auto note = [&](const Array& array) {
    longest = std::max(longest, array.size());
    for (const int64_t parameter : array.parameters) longest = std::max(longest, 2 * parameter);
  };
  for (const int member : group.members) {
    note(arrays[member]);
    for (const Read& read : arrays[member].reads) {
      note(arrays[read.view->array]);
      for (const IndexMap& map : read.view->maps) {
        longest = std::max(longest, ElementCount(map.shape));
      }
    }
  }
  return longest;
}

class GroupWriter {
 public:
  GroupWriter(const Arrays& arrays, const Group& group, KernelCode& code)
      : arrays_(arrays),
        group_(group),
        domain_(group.domain),
        code_(code),
        elements_(arrays, code),
        thread_(code.AsPosition(code.Foreign(kInt32, "threadIdx.x"))) {}

  void Write(Position block) {
    if (domain_.length == 1) {
      Elements::At at = {block * code_.Fixed(kBlockThreads) + thread_};
      return code_.If(at.position < domain_.size(), [&] {
        for (const int member : group_.members) Store(member, at.position, Compute(member, at));
      });
    }
    FindRow(block);
    std::map<int, std::vector<int>> phases;
    for (const int member : group_.members) phases[arrays_[member].phase].push_back(member);
    for (const auto& [phase, members] : phases) WritePhase(members);
  }

 private:
  // Every thread must reach the barriers, so one beyond the last row does that row again.
  void FindRow(Position block) {
    const bool adjacent = domain_.lanes_are_adjacent();
    const Position bits = code_.Size(
        std::countr_zero<uint64_t>(adjacent ? domain_.lanes() : domain_.rows_per_block()));
    const auto shifted = [&](const char* text, Position x) {
      return Position{&code_, code_.Foreign(x.value.dtype(), text, x.value, bits.value)};
    };
    const Position high = shifted("($0 >> $1)", thread_);
    const Position low = thread_ - shifted("($0 << $1)", high);
    const Position rows_per_block = code_.Size(domain_.rows_per_block());
    lanes_ = code_.Size(domain_.lanes());
    lane_ = adjacent ? low : high;
    spacing_ = adjacent ? code_.Fixed(1) : rows_per_block;
    row_ = {
        Least(block * rows_per_block + (adjacent ? high : low), code_.Size(domain_.rows() - 1))};

    Position line = row_.position;
    if (!adjacent) {
      const Division division = code_.Divide(line, domain_.inner);
      line = division.quotient;
      column_ = division.remainder;
      inner_ = code_.Size(domain_.inner);
    }
    const Position length = code_.Size(domain_.length);
    if (domain_.parts == 1) {
      first_ = line * length;
      count_ = length;
      return;
    }
    const auto [outer, part] = code_.Divide(line, domain_.parts);
    const Position row_length = code_.Size(domain_.row_length());
    first_ = outer * length + part * row_length;
    count_ = Least(row_length, length - part * row_length);
  }

  Expr Compute(int member, Elements::At& at) {
    const Expr element = elements_.Compute(arrays_[member], at);
    return elements_.held[member] = element;
  }

  void Store(int member, Position position, Expr value) {
    if (arrays_[member].stored) code_.Store(member, arrays_[member].dtype, position, value);
  }

  void StoreForRow(int member, Expr value) {
    if (!arrays_[member].stored) return;
    code_.If(Equals(lane_.value, 0), [&] { Store(member, row_.position, value); });
  }

  // What is known for the row, then one pass along it, then the reductions of that pass.
  void WritePhase(const std::vector<int>& members) {
    std::vector<int> along;
    Exprs carries = {lane_.value};
    for (const int index : members) {
      const Array& member = arrays_[index];
      if (member.kind == Kind::kReduce) {
        carries.push_back(IdentityOf(code_.builder, member.primitive, member.dtype));
      } else if (member.size() != domain_.size()) {
        StoreForRow(index, Compute(index, row_));
        continue;
      }
      along.push_back(index);
    }
    if (along.empty()) return;
    carries = code_.While(
        carries, [&](const Exprs& so_far) { return so_far[0] < count_.value; },
        [&](const Exprs& so_far) { return Step(along, so_far); });
    for (size_t k = 1; const int index : along) {
      elements_.held.erase(index);
      if (arrays_[index].kind != Kind::kReduce) continue;
      const Expr total = AcrossLanes(arrays_[index].primitive, carries[k++]);
      StoreForRow(index, elements_.held[index] = total);
    }
  }

  // The carries are the place along the row, and then each reduction so far.
  Exprs Step(const std::vector<int>& members, Exprs carries) {
    const Position place = {&code_, carries[0]};
    Elements::At at = {first_ + place};
    if (!domain_.lanes_are_adjacent()) at.position = at.position * inner_ + column_;
    for (size_t k = 1; const int index : members) {
      const Array& member = arrays_[index];
      if (member.kind == Kind::kReduce) {
        carries[k] = Combine(member.primitive, carries[k], elements_.Read(member.operands[0], at));
        ++k;
      } else {
        Store(index, at.position, Compute(index, at));
      }
    }
    carries[0] = (place + lanes_).value;
    return carries;
  }

  static Expr Combine(Primitive reduction, Expr a, Expr b) {
    return codegen::Compute(codegen::CombinerOf(reduction), a, b);
  }

  // Halves meet in a fixed order, and every lane gets the result.
  Expr AcrossLanes(Primitive reduction, Expr own) {
    const auto meet = [&] { code_.Do("__syncthreads()"); };
    const auto shared = [&](Position slot) { return code_.LoadShared(own.dtype(), slot); };
    code_.StoreShared(thread_, own);
    meet();
    const auto add_upper_half = [&](const Exprs& carries) {
      const Position half = {&code_, carries[0]};
      code_.If(lane_ < half, [&] {
        const Expr lower = shared(thread_);
        code_.StoreShared(thread_, Combine(reduction, lower, shared(thread_ + half * spacing_)));
      });
      meet();
      return Exprs{Halved(half).value};
    };
    code_.While(
        {Halved(lanes_).value}, [](const Exprs& half) { return half[0] > 0; }, add_upper_half);
    const Expr total = shared(thread_ - lane_ * spacing_);
    meet();
    return total;
  }

  const Arrays& arrays_;
  const Group& group_;
  const Domain& domain_;
  KernelCode& code_;
  Elements elements_;
  Position thread_;

  Elements::At row_;
  Position lane_;
  Position lanes_;
  Position spacing_;  // In threads, from one lane of a row to the next.
  // The row has `count_` positions from first_·inner_ + column_ on.
  Position first_;
  Position count_;
  Position inner_;
  Position column_;
};

}  // namespace

WrittenKernel WriteKernel(const Arrays& arrays, std::span<const Group* const> groups) {
  KernelCode code;
  const Array& first = arrays[groups[0]->members[0]];
  code.builder.SetSource(first.node->origin, first.node->op->name);
  if (first.is_commit()) code.Do(Text("if (*failure != ", kNoFailure, "u) return"));
  const Expr block = code.Foreign(kInt32, "int32_t(blockIdx.x)");
  Expr start = code.builder.Bits(kInt32, 0);
  WrittenKernel kernel;
  for (int64_t weight = 0; const Group* group : groups) {
    weight += group->weight;
    if (kernel.groups > 0 && (weight > kMostPointers || 2 * code.numbers() > kMostNumbers)) break;
    ++kernel.groups;
    kernel.blocks += group->domain.blocks();
    const Expr end = code.Given(kInt32, kernel.blocks);
    code.If(block < end, [&] {
      code.BeginPart(LongestCount(arrays, *group));
      const Position own = Position{&code, block} - Position{&code, std::exchange(start, end)};
      GroupWriter(arrays, *group, code).Write(code.AsPosition(own.value));
      code.Do("return");
    });
  }
  kernel.text = std::move(code).Finish();
  return kernel;
}

// A fold of 0 only advances the key.
std::string LoopKeyKernel() {
  codegen::c99::Library library;
  const std::string body = absl::Substitute(
      "  const int64_t key = $0(*outer, advance);\n  *inner = fold == 0 ? key : $1(key, fold);\n",
      library.For(Primitive::kAdd, kInt64), library.For(Primitive::kFoldKey, kInt64));
  return KernelDefinition(library, "int64_t* inner, int64_t* outer, int64_t advance, int64_t fold",
                          body);
}

}  // namespace pullback::internal::cuda

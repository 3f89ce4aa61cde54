// A value that is used once and at once is written where it is used, and any other gets a name.
// Addresses get neither: they become the subscripts of named arrays.
#include "codegen/c/print_code.h"

#include "absl/strings/substitute.h"
#include "base/error.h"
#include "codegen/c/text.h"

namespace pullback::internal::codegen::c99 {
namespace {

using enum Primitive;

enum Precedence : uint8_t { kChoice, kComparison, kTerms, kFactors, kUnary, kAtom };

struct Phrase {
  std::string AtLeast(int wanted) const {
    return precedence < wanted ? Text("(", text, ")") : text;
  }

  std::string text;
  Precedence precedence = kAtom;
};

Phrase Infix(const Phrase& a, std::string_view sign, const Phrase& b, Precedence precedence) {
  return {Text(a.AtLeast(precedence), " ", sign, " ", b.AtLeast(precedence + 1)), precedence};
}

// Two minus signs in a row would be a decrement.
Phrase Prefix(std::string_view sign, const Phrase& x) {
  return {Text(sign, x.AtLeast(kAtom)), kUnary};
}

Phrase Product(const Phrase& a, const Phrase& b) { return Infix(a, "*", b, kFactors); }

Phrase Sum(const Phrase& a, const Phrase& b) {
  if (b.precedence == kUnary && b.text.starts_with('-')) {
    return Infix(a, "-", {b.text.substr(1)}, kTerms);
  }
  return Infix(a, "+", b, kTerms);
}

Phrase Choice(const Phrase& condition, const Phrase& a, const Phrase& b) {
  return {Text(condition.text, " ? ", a.AtLeast(kComparison), " : ", b.AtLeast(kComparison)),
          kChoice};
}

// variable + constant + Σ factor·term.
struct Address {
  void Add(const Address& other, int64_t factor = 1) {
    variable = std::max(variable, other.variable);
    constant += other.constant * factor;
    for (const auto& [term, own] : other.terms) terms[term] += own * factor;
  }

  int variable = kAbsent;
  int64_t constant = 0;
  std::map<int, int64_t> terms = {};  // By the statement of a counter or an index.
};

class Printer {
 public:
  Printer(const Code& code, Unit& unit)
      : code_(code), unit_(unit), uses_(size()), user_(size()), era_(size()), phrases_(size()) {
    for (int index = 0, era = 0; index < size(); ++index) {
      const Statement& s = at(index);
      const bool repeats = s.op == Op::kAtLeast || s.op == Op::kAtMost;
      for (const int operand : s.operands) {
        if (operand == kAbsent) continue;
        uses_[operand] += repeats || s.form == Form::kAddress ? 2 : 1;
        user_[operand] = index;
      }
      if (s.op == Op::kNext) nexts_[s.operands[0]] = s.operands[1];
      era_[index] = era;
      if (s.form == Form::kNothing && s.op != Op::kFailIf) ++era;
    }
  }

  Printed Run() && {
    for (int index = 0; index < size(); ++index) {
      const Statement& s = at(index);
      if (s.form == Form::kAddress) {
        NoteAddress(index);
      } else if (s.form == Form::kScalar) {
        PrintValue(index);
      } else {
        PrintEffect(index);
      }
    }
    return std::move(printed_);
  }

 private:
  int size() const { return static_cast<int>(code_.statements.size()); }
  const Statement& at(int index) const { return code_.statements[index]; }
  const Phrase& Of(const Statement& s, int operand) const { return phrases_[s.operands[operand]]; }

  void Line(const auto&... pieces) {
    printed_.statements.append(2 * (comments_.size() + 1), ' ') += Text(pieces..., "\n");
  }

  void NoteAddress(int index) {
    const Statement& s = at(index);
    Address address;
    switch (s.op) {
      case Op::kConstant: address.constant = s.number; break;
      case Op::kArguments: address.variable = static_cast<int>(s.number); break;
      case Op::kTimes: address.Add(addresses_.at(s.operands[0]), s.number); break;
      case Op::kAdvance: address = AddressIn(s); break;
      case Op::kLane: address.terms[s.operands[0]] = 1; break;
      case Op::kCarry:
        phrases_[index] = {Text("i", comments_.size())};
        address.terms[index] = 1;
        break;
      default: Fail("C has no form for an address of the code");
    }
    addresses_[index] = std::move(address);
  }

  Address AddressIn(const Statement& s) const {
    Address address = addresses_.at(s.operands[0]);
    if (s.operands[1] != kAbsent) address.Add(addresses_.at(s.operands[1]));
    address.constant += s.number;
    return address;
  }

  Phrase InUnits(const Address& address, int64_t unit) const {
    std::string text = address.constant == 0 ? "" : Text(address.constant / unit);
    for (const auto& [term, bytes] : address.terms) {
      const int64_t factor = std::abs(bytes / unit);
      text += text.empty() ? (bytes < 0 ? "-" : "") : (bytes < 0 ? " - " : " + ");
      text += Text(factor == 1 ? "" : Text(factor, " * "), phrases_[term].text);
    }
    return {text.empty() ? "0" : text, text.find(' ') == std::string::npos ? kAtom : kTerms};
  }

  std::string Element(const Statement& access) {
    const Address address = AddressIn(access);
    const Variable& variable = unit_.variables[address.variable];
    printed_.variables.insert(address.variable);
    const std::string& name = unit_.spellings[address.variable];
    return variable.is_array ? Text(name, "[", InUnits(address, SizeOf(variable.dtype)).text, "]")
                             : name;
  }

  // Compilers warn of a comparison whose outcome they can see, and of & between calls.
  bool MustBeNamed(int index) const {
    const Statement& s = at(index);
    const Statement& user = at(user_[index]);
    if (s.dtype == kBool) return user.dtype == kBool;
    return s.primitive == kCast && !IsFloat(s.dtype);
  }

  void PrintValue(int index) {
    constexpr size_t kLongestInPlace = 48;
    const Statement& s = at(index);
    Phrase value = Value(s);
    const bool is_name = s.op == Op::kConstant || s.op == Op::kLast ||
                         (s.op == Op::kForeign && s.operands[0] == kAbsent);
    const bool in_place =
        s.op != Op::kCarry && uses_[index] == 1 && era_[user_[index]] == era_[index] &&
        !MustBeNamed(index) &&
        value.text.size() <= (at(user_[index]).form == Form::kNothing ? 2 : 1) * kLongestInPlace;
    if (is_name || in_place) {
      phrases_[index] = std::move(value);
      return;
    }
    phrases_[index] = {Text("v", names_++)};
    Line(s.op == Op::kCarry ? "" : "const ", s.dtype == kBool ? "int" : TypeName(s.dtype), " ",
         phrases_[index].text, " = ", value.text, ";");
  }

  Phrase Value(const Statement& s) {
    switch (s.op) {
      case Op::kConstant: {
        std::string text = Literal(s.dtype, s.number);
        const Precedence precedence = text[0] == '-' ? kUnary : kAtom;
        return {std::move(text), precedence};
      }
      case Op::kApply: return Applied(s);
      case Op::kForeign: return {Foreign(s)};
      case Op::kDraw: return Call(unit_.library.Draw(), s);
      case Op::kMulAdd: {
        const Phrase product = Product(Of(s, 0), Of(s, 1));
        const Phrase addend = (s.number & kNegatesAddend) != 0 ? Prefix("-", Of(s, 2)) : Of(s, 2);
        return Infix(addend, (s.number & kNegatesProduct) != 0 ? "-" : "+", product, kTerms);
      }
      case Op::kAtLeast:
      case Op::kAtMost:
        return Choice(Infix(Of(s, 0), s.op == Op::kAtLeast ? ">" : "<", Of(s, 1), kComparison),
                      Of(s, 0), Of(s, 1));
      case Op::kAnd:
      case Op::kOr:
      case Op::kXor: return OnBits(s);
      case Op::kLane: return Prefix("(int64_t)", InUnits(addresses_.at(s.operands[0]), 1));
      case Op::kLoad:
      case Op::kLoadFlags: return {Element(s)};
      case Op::kPin:
      case Op::kCarry:
      case Op::kLast: return Of(s, 0);
      default: Fail("C has no form for a value of the code");
    }
  }

  Phrase Call(const std::string& function, const Statement& s) const {
    return {Text(function, "(", Of(s, 0).text,
                 s.operands[1] == kAbsent ? "" : Text(", ", Of(s, 1).text), ")")};
  }

  std::string Foreign(const Statement& s) const {
    const auto operand = [&](int i) {
      return s.operands[i] == kAbsent ? "" : Of(s, i).AtLeast(kUnary);
    };
    return absl::Substitute(unit_.foreign[s.number], operand(0), operand(1), operand(2));
  }

  // Of floats, only a sign is ever flipped or cleared.
  Phrase OnBits(const Statement& s) {
    if (IsFloat(s.dtype)) {
      const Statement& mask = at(s.operands[1]);
      const uint64_t sign = uint64_t{1} << (8 * SizeOf(s.dtype) - 1);
      Require(mask.op == Op::kConstant && s.op != Op::kOr &&
                  static_cast<uint64_t>(mask.number) == (s.op == Op::kXor ? sign : sign - 1),
              "C has no form for the bits of a float");
      if (s.op == Op::kXor) return Prefix("-", Of(s, 0));
      return {Text(unit_.library.For(kAbs, s.dtype), "(", Of(s, 0).text, ")")};
    }
    if (s.op == Op::kXor && Of(s, 1).text == "1") return Prefix("!", Of(s, 0));
    const char* sign = s.op == Op::kAnd ? "&" : s.op == Op::kOr ? "|" : "^";
    return {Text(Of(s, 0).AtLeast(kAtom), " ", sign, " ", Of(s, 1).AtLeast(kAtom)), kComparison};
  }

  Phrase Applied(const Statement& s) {
    const DType given = at(s.operands[0]).dtype;
    const auto compare = [&](const char* sign, const char* with_itself) {
      if (!IsFloat(given) && Of(s, 0).text == Of(s, 1).text) {
        return Phrase{Text("((void)", Of(s, 0).AtLeast(kAtom), ", ", with_itself, ")")};
      }
      return Infix(Of(s, 0), sign, Of(s, 1), kComparison);
    };
    switch (s.primitive) {
      case kWhere: return Choice(Of(s, 0), Of(s, 1), Of(s, 2));
      case kLess: return compare("<", "0");
      case kLessEqual: return compare("<=", "1");
      case kEqual: return compare("==", "1");
      case kNotEqual: return compare("!=", "0");
      case kCast:
        if (!IsFloat(s.dtype) && (IsFloat(given) || SizeOf(s.dtype) <= SizeOf(given))) {
          return Call(unit_.library.Saturating(given, s.dtype), s);
        }
        return Prefix(Text("(", TypeName(s.dtype), ")"), Of(s, 0));
      default: break;
    }
    switch (IsFloat(s.dtype) ? s.primitive : kNone) {
      case kAdd: return Sum(Of(s, 0), Of(s, 1));
      case kSub: return Infix(Of(s, 0), "-", Of(s, 1), kTerms);
      case kMul: return Product(Of(s, 0), Of(s, 1));
      case kDiv: return Infix(Of(s, 0), "/", Of(s, 1), kFactors);
      default: return Call(unit_.library.For(s.primitive, s.dtype), s);
    }
  }

  void PrintEffect(int index) {
    const Statement& s = at(index);
    switch (s.op) {
      case Op::kStore:
      case Op::kStoreFlags: return Line(Element(s), " = ", Of(s, 2).text, ";");
      case Op::kFailIf: return Line("if (", Of(s, 0).text, ") return ", StatusOf(s), ";");
      case Op::kBegin:
        begins_.push_back(index);
        if (s.number > 0 && at(index + 1).op != Op::kExitAt) Open("for (;;)");
        return;
      case Op::kExitAt: return Open(CountingLoop(s));
      case Op::kExitUnless:
        if (at(begins_.back()).number == 0) return Open(Text("if (", Of(s, 0).text, ")"));
        return Line("if (", Prefix("!", Of(s, 0)).text, ") break;");
      case Op::kNext:
        if (at(s.operands[0]).form == Form::kAddress) return;
        if (Of(s, 0).text != Of(s, 1).text) Line(Of(s, 0).text, " = ", Of(s, 1).text, ";");
        return;
      case Op::kEnd:
        begins_.pop_back();
        comments_.pop_back();
        return Line("}");
      case Op::kForeign: return Line(Foreign(s), ";");
      case Op::kPoll: return;
      default: Fail("C has no form for an effect of the code");
    }
  }

  std::string CountingLoop(const Statement& exit) const {
    const std::string& counter = Of(exit, 0).text;
    const int64_t step = at(nexts_.at(exit.operands[0])).number;
    return Text("for (int32_t ", counter, " = 0; ", counter, " < ", at(exit.operands[1]).number,
                "; ", step == 1 ? "++" + counter : Text(counter, " += ", step), ")");
  }

  // A block says what it was made for, unless the one around it has.
  void Open(const std::string& head) {
    std::string comment;
    if (unit_.names_sources) {
      comment = Comment(code_.sources[at(begins_.back()).source].origin->ToString());
      if (comments_.empty() || comments_.back() != comment) Line(comment);
    }
    Line(head, " {");
    comments_.push_back(std::move(comment));
  }

  int StatusOf(const Statement& check) {
    if (check.number == kHopeFailed) return kStatusOfFailedHope;
    const auto& [origin, cause] = code_.failures[check.number];
    return unit_.statuses.try_emplace(Text(*origin, ": ", cause), unit_.statuses.size() + 1)
        .first->second;
  }

  const Code& code_;
  Unit& unit_;
  std::vector<int> uses_;
  std::vector<int> user_;  // The last.
  std::vector<int> era_;   // Within one, no array or variable changes and no block begins or ends.
  std::vector<Phrase> phrases_;
  absl::flat_hash_map<int, Address> addresses_;
  absl::flat_hash_map<int, int> nexts_;  // By carry.
  std::vector<int> begins_;              // Of the open blocks.
  std::vector<std::string> comments_;    // Likewise.
  int names_ = 0;
  Printed printed_;
};

}  // namespace

Printed PrintCode(const Code& code, Unit& unit) { return Printer(code, unit).Run(); }

}  // namespace pullback::internal::codegen::c99

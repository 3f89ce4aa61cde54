#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/error.h"
#include "base/round_up.h"
#include "codegen/c/module.h"
#include "codegen/c/print_code.h"
#include "codegen/c/text.h"

namespace pullback::internal::codegen::c99 {
namespace {

using enum Variable::Kind;
using Lines = std::vector<std::string>;

constexpr size_t kLineWidth = 100;

std::string Joined(const Lines& lines, const char* between) {
  return absl::StrJoin(lines, between);
}

// C has no empty arrays.
int64_t LengthOf(const Variable& variable) {
  return std::max<int64_t>(ElementCount(variable.shape), 1);
}

std::string Description(const Variable& variable) {
  return Text(variable.name, variable.name.empty() ? "" : ": ",
              Type{variable.dtype, ToShape(variable.shape)});
}

std::string Initializer(const Variable& variable, const std::string& indent) {
  const Tensor& values = *variable.values;
  const int64_t width = SizeOf(values.dtype());
  std::string text;
  size_t column = kLineWidth;
  for (int64_t i = 0; i < LengthOf(variable); ++i) {
    uint64_t bits = 0;
    if (i < values.size()) {
      std::memcpy(&bits, static_cast<const std::byte*>(values.data()) + i * width, width);
    }
    const std::string literal = Literal(values.dtype(), bits);
    if (!variable.is_array) return literal;
    if ((column += literal.size() + 2) > kLineWidth) {
      text += Text("\n ", indent);
      column = indent.size() + literal.size() + 3;
    }
    absl::StrAppend(&text, " ", literal, ",");
  }
  return Text("{", text, "\n", indent, "}");
}

std::string PrefixOf(const std::string& stem) {
  const std::string words = Words(stem);
  if (words.empty()) return "model";
  return absl::ascii_isdigit(words[0]) ? "model_" + words : words;
}

class ModulePrinter {
 public:
  explicit ModulePrinter(const Module& module)
      : module_(module), prefix_(PrefixOf(module.stem)), unit_{module.variables} {
    Identifiers identifiers;
    for (const char* own :
         {"run", "state", "initial_state", "workspace", "workspace_bytes", "status_text"}) {
      identifiers.For(prefix_, own);
    }
    for (const Variable& variable : module.variables) Name(variable, identifiers);
    code_ = PrintCode(module.code, unit_);
    if (module.careful) careful_ = PrintCode(*module.careful, unit_);
    meanings_.resize(unit_.statuses.size());
    for (const auto& [meaning, status] : unit_.statuses) meanings_[status - 1] = meaning;
  }

  std::string Header() const {
    const std::string guard = absl::AsciiStrToUpper(Text("PULLBACK_GENERATED_", prefix_, "_H"));
    Lines parts = {Text(kBanner, "#ifndef ", guard, "\n#define ", guard), "#include <stdint.h>",
                   "#ifdef __cplusplus\nextern \"C\" {\n#endif"};
    if (has_state()) {
      parts.push_back(Text("/* What a run passes on to the next. */\ntypedef struct {\n",
                           Members(kState), "} ", prefix_, "_state;"));
      parts.push_back(Text("extern const ", prefix_, "_state ", prefix_, "_initial_state;"));
    }
    const std::string members =
        Text(has_state() ? Text("  ", prefix_, "_state next;\n") : "", Members(kWorkspace));
    parts.push_back(Text(
        "/* Working memory for one run at a time, whose contents do not matter between runs. */\n"
        "typedef struct {\n",
        members.empty() ? "  char unused;\n" : members, "} ", prefix_, "_workspace;\n#define ",
        absl::AsciiStrToUpper(prefix_), "_WORKSPACE_BYTES ", WorkspaceBytes()));
    std::string statuses;
    for (int status = 0; const std::string& meaning : meanings_) {
      statuses += Comment(Text("Status ", ++status, ": ", meaning)) + "\n";
    }
    parts.push_back(
        Text("/* Returns 0, or a status. The arrays are in row-major order, and an output must not "
             "overlap\n   any other argument. */\n",
             statuses, "int ", prefix_, "_run(", Parameters("", ""), ");"));
    parts.push_back(Text("const char* ", prefix_, "_status_text(int status);"));
    parts.push_back("#ifdef __cplusplus\n}\n#endif\n\n#endif\n");
    return Joined(parts, "\n\n");
  }

  std::string Source() const {
    Lines parts = {Text(kBanner, "#include \"", module_.stem, ".h\""),
                   "#include <math.h>\n#include <stdint.h>"};
    for (const int index : AllOf(kConstant)) {
      if (!code_.variables.contains(index) && !careful_.variables.contains(index)) continue;
      const Variable& constant = module_.variables[index];
      parts.push_back(Text(Comment(Description(constant)), "\nstatic const ", Declaration(index),
                           " = ", Initializer(constant, ""), ";"));
    }
    if (has_state()) parts.push_back(InitialState());
    std::ranges::copy(unit_.library.definitions(), std::back_inserter(parts));
    if (module_.careful) {
      parts.push_back(Text("/* Takes shortcuts, such as leaving out products with 0, and returns ",
                           kStatusOfFailedHope, " where they do not hold. */\n",
                           Definition("compute", code_)));
      parts.push_back(Definition("compute_carefully", careful_));
    } else {
      parts.push_back(Definition("compute", code_));
    }
    parts.push_back(Run());
    parts.push_back(StatusText());
    return Joined(parts, "\n\n");
  }

 private:
  // A tensor's next state follows its state.
  void Name(const Variable& variable, Identifiers& identifiers) {
    constexpr std::array kPrefixes = {"in", "out", "constant", "var"};
    constexpr std::array kHolders = {"", "", "", "state->", "work->next.", "work->"};
    if (variable.kind == kNextState) {
      names_.push_back(std::string(names_.back()));
    } else if (variable.kind == kWorkspace || !variable.is_array) {
      names_.push_back(variable.kind == kWorkspace ? variable.name + "s" : variable.name);
    } else {
      names_.push_back(identifiers.For(kPrefixes[variable.kind], variable.name));
    }
    unit_.spellings.push_back(kHolders[variable.kind] + names_.back());
  }

  std::vector<int> AllOf(Variable::Kind kind) const {
    std::vector<int> indices;
    for (int index = 0; index < std::ssize(module_.variables); ++index) {
      if (module_.variables[index].kind == kind) indices.push_back(index);
    }
    return indices;
  }
  bool has_state() const { return !AllOf(kState).empty(); }

  // The widest first, so that nothing lies between them.
  std::vector<int> MembersOf(Variable::Kind kind) const {
    std::vector<int> members = AllOf(kind);
    std::ranges::stable_sort(members, std::greater(),
                             [&](int index) { return SizeOf(module_.variables[index].dtype); });
    return members;
  }

  int64_t WorkspaceBytes() const {
    constexpr int64_t kWidest = 8;
    int64_t bytes = 0;
    for (const Variable::Kind kind : {kState, kWorkspace}) {
      for (const int index : AllOf(kind)) {
        bytes += LengthOf(module_.variables[index]) * SizeOf(module_.variables[index].dtype);
      }
      bytes = RoundUp(bytes, kWidest);
    }
    return std::max(bytes, kWidest);
  }

  std::string Declaration(int index, const char* qualifier = "") const {
    const Variable& variable = module_.variables[index];
    return Text(TypeName(variable.dtype), " ", names_[index],
                variable.is_array ? Text("[", qualifier, LengthOf(variable), "]") : "");
  }

  std::string Members(Variable::Kind kind) const {
    std::string text;
    for (const int index : MembersOf(kind)) {
      const Variable& member = module_.variables[index];
      const bool is_users = kind == kState && member.is_array;
      text += Text("  ", Declaration(index), ";",
                   is_users ? " " + Comment(Description(member)) : "", "\n");
    }
    return text;
  }

  std::string Parameters(const char* of_arrays, const char* of_structs) const {
    std::string text;
    for (const Variable::Kind kind : {kInput, kOutput}) {
      for (const int index : AllOf(kind)) {
        text += Text("\n    ", kind == kInput ? "const " : "", Declaration(index, of_arrays), ", ",
                     Comment(Description(module_.variables[index])));
      }
    }
    if (has_state()) text += Text("\n    ", prefix_, "_state*", of_structs, " state,");
    return Text(text, "\n    ", prefix_, "_workspace*", of_structs, " work");
  }

  // Apart from those through which code reaches one of `variables`.
  Lines Arguments(const std::set<int>& variables = {}) const {
    Lines arguments;
    const auto add = [&](const std::string& name, const std::vector<int>& indices) {
      const auto is_named = [&](int index) { return variables.contains(index); };
      if (std::ranges::none_of(indices, is_named)) arguments.push_back(name);
    };
    for (const Variable::Kind kind : {kInput, kOutput}) {
      for (const int index : AllOf(kind)) add(names_[index], {index});
    }
    if (has_state()) add("state", AllOf(kState));
    add("work", AllOf(kWorkspace));
    return arguments;
  }

  std::string Definition(const char* name, const Printed& code) const {
    std::string text =
        Text("static int ", name, "(", Parameters("restrict ", " restrict"), ") {\n");
    for (const std::string& unused : Arguments(code.variables)) {
      text += Text("  (void)", unused, ";\n");
    }
    return Text(text, code.statements, "  return 0;\n}");
  }

  std::string InitialState() const {
    std::string text = Text("const ", prefix_, "_state ", prefix_, "_initial_state = {\n");
    for (const int index : MembersOf(kState)) {
      text += Text("  .", names_[index], " = ", Initializer(module_.variables[index], "  "), ",\n");
    }
    return text + "};";
  }

  std::string Run() const {
    const std::string arguments = Joined(Arguments(), ", ");
    std::string text = Text("int ", prefix_, "_run(", Parameters("", ""),
                            ") {\n  int status = compute(", arguments, ");\n");
    if (module_.careful) {
      text += Text("  if (status != 0) status = compute_carefully(", arguments, ");\n");
    }
    if (has_state()) text += "  if (status == 0) *state = work->next;\n";
    return text + "  return status;\n}";
  }

  std::string StatusText() const {
    std::string text = Text("const char* ", prefix_, "_status_text(int status) {\n",
                            "  switch (status) {\n    case 0: return \"success\";\n");
    for (int status = 0; const std::string& meaning : meanings_) {
      text += Text("    case ", ++status, ": return ", Quoted(meaning), ";\n");
    }
    return text + "    default: return \"unknown status\";\n  }\n}\n";
  }

  const Module& module_;
  std::string prefix_;
  Unit unit_;
  Lines names_;  // Of each variable.
  Printed code_;
  Printed careful_;
  Lines meanings_;  // Of the statuses from 1 on.
};

}  // namespace

Files PrintModule(const Module& module) {
  const ModulePrinter printer(module);
  return {printer.Header(), printer.Source()};
}

}  // namespace pullback::internal::codegen::c99

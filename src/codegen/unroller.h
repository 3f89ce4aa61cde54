// Writes the primitives of small arrays as code with one expression for each element. Views vanish,
// and the zeros and ones of seeds and of structured matrices fold away.
#pragma once

#include <functional>
#include <optional>

#include "base/index_map.h"
#include "codegen/destinations.h"
#include "codegen/packer.h"
#include "graph/control_flow.h"

namespace pullback::internal::codegen {

// A small array has its elements, a large one a place, and some have both.
struct Array {
  DType dtype;
  Extents shape;
  Exprs elements;
  std::optional<Place> place;
  Extents strides;
  bool changes = false;  // Whether its place may be written again, so that loads keep their order.
  bool is_own = false;   // Whether it is a dense table that the function may overwrite.
};
using Arrays = std::vector<Array>;

// The memory around a function's code.
struct Surroundings {
  std::vector<Place> arguments;
  std::vector<Place> results;
  Place key;
  Place locals;
  std::function<Place(const TensorPtr&)> constant;
};

class Unroller {
 public:
  Unroller(CodeBuilder& builder, const Packing& packing, Surroundings around)
      : builder_(builder), packer_(builder, packing), around_(std::move(around)) {}

  // Every node must have a WorkOf. A large result is a table, or what a Scan stacks. An argument
  // whose place is a result's is a table that becomes that result.
  void Write(const Function& function);
  int64_t local_bytes() const { return local_bytes_; }

  // Of one node that is no leaf, view or control flow. Only a varying index needs surroundings.
  using Operands = std::span<const Array* const>;
  Exprs Elements(const Node& node, Operands operands);

 private:
  using Destinations = std::span<const Destination>;
  using Places = std::span<const std::optional<Place>>;

  // unroller.cc
  Arrays Run(const Function& function, Arrays arguments, Expr key, Places results = {});
  Array At(const Place& place, DType dtype, const Extents& shape, const Extents& strides,
           bool changes);
  Array At(const Place& place, const Type& type, bool changes = false);
  Array InMemory(const Array& array);
  Place Reserve(int64_t bytes);
  Array Constant(const TensorPtr& tensor);
  Array View(const Node& node, const Array& x);
  Exprs Elementwise(const Node& node, Operands operands);
  Exprs Reduction(const Node& node, const Array& x);
  Exprs Product(const Node& node, const Array& a, const Array& b);
  Exprs SumInto(const Node& node, const Exprs& terms, const std::vector<int64_t>& targets);
  Exprs Gather(const Node& node, const Array& data, const Array& indices);
  Exprs ScatterAdd(const Node& node, const Array& updates, const Array& indices);

  // unroll_tables.cc
  Array TableAt(const Place& place, const Type& type);
  Place RoomFor(const Type& type, const Destination& destination);
  // Stores the array, unless it lies there. A large one must be dense.
  void Put(const Array& array, const Place& place);
  // The place of the table if it may be overwritten, or else of a copy.
  Place Claim(const Array& table, const Destination& destination);
  Array UpdateRows(const Node& node, Operands operands, const Destination& destination);

  // unroll_control_flow.cc. Of the arrays that a block carries, the `tables` stay in their places.
  Arrays ControlFlow(const Node& node, Operands operands, Expr key, Destinations destinations);
  Exprs ToCarries(std::span<const Array> arrays, Places tables);
  Arrays FromCarries(std::span<const Type> types, std::span<const Expr> carries, Places tables);
  Arrays Cond(const Node& node, const Arrays& operands, Expr key, Places tables);
  Arrays While(const Node& node, const Arrays& operands, Expr key, Places tables);
  Arrays Scan(const Node& node, Arrays operands, Expr key, Places tables,
              Destinations destinations);
  Arrays ScanStepByStep(const Node& node, const Arrays& operands, Expr key);
  Array RoomToStack(const Type& type, const Destination& destination);
  Array Row(const Array& sequence, Expr counter, bool reverse);

  CodeBuilder& builder_;
  Packer packer_;
  Surroundings around_;
  int64_t local_bytes_ = 0;
};

// KeyStep::From at a position that only a run knows, given the steps at the first two.
Expr KeyAt(Expr outer, Expr position, const KeyStep& first, const KeyStep& second);

// The block of a While. Its two parts get the carries and the iteration's key.
template <typename Result>
using WhilePart = absl::FunctionRef<Result(const Exprs& carries, Expr key)>;
Exprs WriteWhile(const Node& node, Exprs carries, Expr key, WhilePart<Expr> condition,
                 WhilePart<Exprs> body);

// The float whose width the lanes need to hold any array of the function.
DType WidestOf(const Function& function);

// The likeliest first.
std::vector<Packing> PackingsToTry(const Function& function);

}  // namespace pullback::internal::codegen

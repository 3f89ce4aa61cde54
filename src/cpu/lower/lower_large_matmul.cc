#include "cpu/lower/lower_large_matmul.h"

#include <algorithm>
#include <array>

#include "cpu/kernels/products.h"
#include "cpu/lower/lowerings.h"

namespace pullback::internal {
namespace {

// Up to this many rows, reading the matrix once is all that counts, and packing it costs more.
constexpr int64_t kMostVectors = 16;
// Rounding a factor pays once each of its elements is used this often, in a product of this size.
constexpr int64_t kFewestUsesToRound = 32;
constexpr int64_t kFewestMultiplyAddsToRound = 1 << 22;
// A tile of fewer rows waits for a right operand that is beyond L2.
constexpr int64_t kFewestPackedRows = 8 * kProductTileRows;
// Shorter pieces of a matrix's rows come from memory at half the speed.
constexpr int64_t kFewestScaledColumns = 256;

// A batch of matrices.
struct Matrices : View {
  int64_t rows() const { return shape[shape.size() - 2]; }
  int64_t columns() const { return shape.back(); }
  int64_t row_stride() const { return strides[shape.size() - 2]; }
  int64_t column_stride() const { return strides.back(); }
  bool is_transposed() const { return column_stride() != 1 && row_stride() == 1; }
  int64_t bytes() const { return rows() * columns() * SizeOf(kFloat32); }  // Of one, widened.

  View Batch() const {
    return {{offset, {shape.begin(), shape.end() - 2}, {strides.begin(), strides.end() - 2}},
            buffer};
  }
  Matrices Transposed() const {
    Matrices turned = *this;
    std::swap(turned.shape.back(), turned.shape[shape.size() - 2]);
    std::swap(turned.strides.back(), turned.strides[shape.size() - 2]);
    return turned;
  }
};

// The loops over the batch, and then rows, inner and columns.
Operation ProductOf(const Matrices& c, const Matrices& a, const Matrices& b) {
  Operation product = LoopsOver(std::array{c.Batch(), a.Batch(), b.Batch()});
  if (c.Batch().size() == 1) {
    product.loops.clear();
    for (Access& access : product.arrays) access.strides.clear();
  }
  const auto append = [](Extents& list, std::initializer_list<int64_t> three) {
    list.insert(list.end(), three);
  };
  append(product.loops, {a.rows(), a.columns(), b.columns()});
  append(product.arrays[0].strides, {c.row_stride(), 0, c.column_stride()});
  append(product.arrays[1].strides, {a.row_stride(), a.column_stride(), 0});
  append(product.arrays[2].strides, {0, b.row_stride(), b.column_stride()});
  product.kind = Operation::Kind::kProduct;
  return product;
}

// A long batch is split as it is, and otherwise one of the kernel's loops.
void Split(Operation& operation, size_t kernel_loop, int64_t fewest) {
  const size_t batch_loops = operation.loops.size() - kKernelLoops;
  if (batch_loops > 0 && operation.loops[0] >= kFewestRowsToSplit) return;
  operation.split = batch_loops + kernel_loop;
  operation.fewest_rows = fewest;
}

bool RoundsFactors(const LoopBuilder& builder, int64_t rows, int64_t inner, int64_t columns) {
  return builder.rounds_factors() && std::min({rows, inner, columns}) >= kFewestUsesToRound &&
         rows * inner * columns >= kFewestMultiplyAddsToRound;
}

Matrices WithAUnitStride(LoopBuilder& builder, const Matrices& x) {
  if (x.column_stride() == 1 || x.row_stride() == 1) return x;
  Matrices adjacent = {builder.WithUnitStride(x, x.shape.size() - 1)};
  adjacent.strides.back() = 1;
  return adjacent;
}

// c = vectors · matrix. Unless the matrix is transposed, c has column stride 1.
void MultiplyVectors(LoopBuilder& builder, const Matrices& c, const Matrices& vectors,
                     const Matrices& matrix) {
  const DType dtype = builder.DTypeOf(matrix);
  Operation product;
  if (matrix.is_transposed()) {
    const Matrices adjacent = {builder.WithUnitStride(vectors, vectors.shape.size() - 1)};
    product = ProductOf(c.Transposed(), matrix.Transposed(), adjacent.Transposed());
    product.kernel = (c.rows() == 1 ? FindMatVec : FindDots)(builder.set(), dtype);
    Split(product, 0, 1);
  } else {
    product = ProductOf(c, vectors, matrix);
    product.kernel = FindScaledRows(builder.set(), dtype, c.rows());
    Split(product, 2, kFewestScaledColumns);
  }
  product.nanoseconds = NanosecondsToStream(matrix.size() * DivideUp(c.rows(), 2), kFloat32);
  builder.Add(std::move(product));
}

// Tiles split the larger operand, so that each element of that is packed once and stays in cache.
// The smaller one is packed beforehand, for all of them.
class PackedProduct {
 public:
  PackedProduct(LoopBuilder& builder, DType packed)
      : builder_(builder), packed_(packed), kernels_(FindPackedKernels(builder.set())) {}

  void Add(const Matrices& c, Matrices a, Matrices b) {
    const bool by_rows = c.rows() >= (b.bytes() > kL2Bytes ? c.columns() : 2 * kFewestPackedRows) ||
                         c.rows() >= c.columns();
    if (packed_ != kFloat32 || builder_.DTypeOf(a) != kFloat32 || a.column_stride() != 1) {
      a = PackLeft(a);
    }
    const bool packs_right = by_rows && c.Batch().size() == 1;
    if (packs_right) b = PackRight(b);
    Operation product = ProductOf(c, a, b);
    product.kernel = kernels_.multiply;
    // Its strides hold for whole strips, into which threads may cut it. No nest takes one so wide.
    if (c.columns() >= kPackedColumns) product.computes = Primitive::kBatchMatMul;
    product.parameters = {static_cast<int64_t>(packed_), DTypeNumber(b), packs_right ? 1 : 0};
    product.nanoseconds =
        kPassesToMultiplyAdd * NanosecondsToStream(c.size() * a.columns(), packed_);
    by_rows ? Split(product, 0, kFewestPackedRows) : Split(product, 2, kPackedColumns);
    builder_.Add(std::move(product));
  }

 private:
  int64_t DTypeNumber(const View& view) const {
    return static_cast<int64_t>(builder_.DTypeOf(view));
  }

  Matrices PackLeft(const Matrices& a) {
    // Rows of an odd number of cache lines do not meet in the same sets of the cache.
    const int64_t per_line = kPackedRowBytes / SizeOf(packed_);
    Extents shape = a.shape;
    shape.back() = (DivideUp(a.columns(), per_line) | 1) * per_line;
    Matrices packed = {builder_.Allocate(packed_, shape)};
    packed.shape = a.shape;
    Operation pack = LoopsOver(std::array{packed.Batch(), a.Batch()});
    pack.loops.insert(pack.loops.end(), {a.rows(), a.columns()});
    for (size_t i = 0; const Matrices& x : {packed, a}) {
      Extents& strides = pack.arrays[i++].strides;
      strides.insert(strides.end(), {x.row_stride(), x.column_stride()});
    }
    pack.kernel = kernels_.pack_left;
    pack.parameters = {static_cast<int64_t>(packed_), DTypeNumber(a)};
    if (pack.loops[0] < kFewestRowsToSplit) {
      pack.split = pack.loops.size() - 2;
      pack.fewest_rows = a.is_transposed() ? kCacheLine : 1;
    }
    AddPack(std::move(pack), a);
    return packed;
  }

  // Each strip of columns is adjacent, and so starts where it would in a transposed matrix.
  Matrices PackRight(const Matrices& b) {
    const int64_t strips = DivideUp(b.columns(), kPackedColumns);
    const int64_t depth = RoundUp(b.rows(), 2);
    Matrices packed = {builder_.Allocate(packed_, {strips, depth * kPackedColumns})};
    AddPack({.kernel = kernels_.pack_right,
             .parameters = {static_cast<int64_t>(packed_), DTypeNumber(b), b.columns()},
             .loops = {strips, b.rows(), kPackedColumns},
             .arrays = {{packed.buffer, 0, {depth * kPackedColumns, kPackedColumns, 1}},
                        {b.buffer,
                         b.offset,
                         {kPackedColumns * b.column_stride(), b.row_stride(), b.column_stride()}}}},
            b);
    packed.shape = b.shape;
    packed.strides.assign(b.shape.size() - 2, 0);
    packed.strides.insert(packed.strides.end(), {1, depth});
    return packed;
  }

  void AddPack(Operation pack, const View& source) {
    pack.name = "Pack";
    pack.nanoseconds = kPassesToMoveRows * NanosecondsToStream(source.size(), kFloat32);
    builder_.Add(std::move(pack));
  }

  LoopBuilder& builder_;
  DType packed_;
  PackedKernels kernels_;
};

void AddPackedProduct(LoopBuilder& builder, const Matrices& c, const Matrices& a,
                      const Matrices& b) {
  const bool rounds = RoundsFactors(builder, a.rows(), a.columns(), b.columns());
  PackedProduct(builder, rounds ? kBFloat16 : kFloat32).Add(c, a, b);
}

bool IsOfWindows(const Function& function, ValueId id) {
  const Node* node = &function.nodes[id.node];
  while (IsView(node->op->primitive) && node->op->primitive != Primitive::kWindows) {
    node = &function.nodes[node->operands[0].node];
  }
  return node->op->primitive == Primitive::kWindows;
}

}  // namespace

std::vector<bool> FindStoredFactors(const Function& function) {
  const auto size_of = [&](ValueId id) { return ElementCount(function.TypeOf(id).shape).size(); };
  std::vector<bool> stored;
  for (const Node& node : function.nodes) {
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (!stored[node.operands[i].node]) continue;
      // A product reads one operand as stored: the right one, unless that is none.
      stored[node.operands[i].node] = node.op->primitive == Primitive::kBatchMatMul &&
                                      (i == 1 || !stored[node.operands[1].node]) &&
                                      !IsOfWindows(function, node.operands[1 - i]);
    }
    stored.push_back(node.op->primitive == Primitive::kCast && node.types[0].dtype == kFloat32 &&
                     IsHalfWidth(function.TypeOf(node.operands[0]).dtype) &&
                     size_of(node.operands[0]) > kMostElementsKeptWide);
  }
  for (const ValueId id : function.results) stored[id.node] = false;
  return stored;
}

std::vector<bool> FindTurnedProducts(const Function& function) {
  enum class Wanted : uint8_t { kNotYet, kTurned, kAsItIs };
  std::vector<Wanted> wanted(function.nodes.size(), Wanted::kNotYet);
  for (const ValueId id : function.results) wanted[id.node] = Wanted::kAsItIs;
  std::vector<bool> turned(function.nodes.size());
  for (size_t i = function.nodes.size(); i-- > 0;) {
    const Node& node = function.nodes[i];
    const Primitive primitive = node.op->primitive;
    const Type& type = node.types[0];
    const bool is_turned = wanted[i] == Wanted::kTurned;
    turned[i] = is_turned && primitive == Primitive::kBatchMatMul && type.dtype == kFloat32 &&
                type.Bytes().size() > kCachedBytes &&
                std::ranges::min(ToExtents(type.shape)) > kMostVectors;
    for (const ValueId id : node.operands) {
      const bool turns = primitive == Primitive::kTranspose && type.shape.size() == 2;
      const bool passes_on =
          is_turned && IsElementwise(primitive) && function.TypeOf(id).shape == type.shape;
      Wanted& operand = wanted[id.node];
      operand =
          (turns || passes_on) && operand != Wanted::kAsItIs ? Wanted::kTurned : Wanted::kAsItIs;
    }
  }
  return turned;
}

View LowerTurnedMatMul(LoopBuilder& builder, const View& left, const View& right) {
  const Matrices a = WithAUnitStride(builder, Matrices{right}.Transposed());
  const Matrices b = WithAUnitStride(builder, Matrices{left}.Transposed());
  const Matrices c = {builder.Allocate(kFloat32, {a.rows(), b.columns()})};
  AddPackedProduct(builder, c, a, b);
  return c.Transposed();
}

bool NeedsLargeMatMul(const LoopBuilder& builder, const View& right) {
  const Type& result = builder.node->types[0];
  if (result.dtype != kFloat32) return false;
  const int64_t rows = result.shape[result.shape.size() - 2].size();
  const Matrices b = {right};
  // The plain kernel would copy a transposed one, and fetch a far one for each tile of rows.
  const bool turns = b.is_transposed() && b.bytes() > kL2Bytes && rows > 1;
  const bool is_far =
      b.bytes() > 2 * kL2Bytes && rows >= kFewestRowsForLargeRight && b.columns() >= kPackedColumns;
  return IsHalfWidth(builder.DTypeOf(b)) || turns || is_far ||
         RoundsFactors(builder, rows, b.rows(), b.columns());
}

std::optional<View> LowerLargeMatMul(LoopBuilder& builder, const View& left, const View& right) {
  Matrices a = {left};
  Matrices b = {right};
  const bool left_is_narrow = IsHalfWidth(builder.DTypeOf(a));
  // The plain kernel sums a small gradient of weights tile by tile.
  const bool turns = builder.DTypeOf(a) == kFloat32 && a.is_transposed() && a.bytes() > kL2Bytes &&
                     std::min(a.rows(), b.columns()) > kMostVectors &&
                     a.rows() * b.columns() * SizeOf(kFloat32) > kCachedBytes;
  if (!left_is_narrow && !turns && !NeedsLargeMatMul(builder, b)) return std::nullopt;

  a = WithAUnitStride(builder, a);
  b = WithAUnitStride(builder, b);
  const Matrices c = {AllocateResult(builder)};
  if (left_is_narrow && b.columns() <= (a.is_transposed() ? 1 : kMostVectors)) {
    MultiplyVectors(builder, c.Transposed(), b.Transposed(), a.Transposed());
  } else if (!left_is_narrow && a.rows() <= kMostVectors) {
    MultiplyVectors(builder, c, a, b);
  } else {
    AddPackedProduct(builder, c, a, b);
  }
  return c;
}

}  // namespace pullback::internal

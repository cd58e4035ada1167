#include "frontend/record/movement.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "frontend/record/function.h"
#include "support/lru_cache.h"
#include "support/math.h"
#include "support/recompute.h"

namespace tarry::frontend {
namespace {

using Scalars = absl::InlinedVector<tarry_scalar, 4>;

// Appends ops to a definition, leaving out those that would change nothing.
class Builder {
 public:
  explicit Builder(Definition& definition) : definition_(definition) {}

  Type TypeOf(int32_t value) const { return definition_.TypeOf(value); }
  int32_t Scalar(size_t index) const {
    return static_cast<int32_t>(definition_.inputs.size() + index);
  }

  int32_t Add(std::string primitive, Type type, Operands operands,
              std::vector<Attribute> attributes = {}) {
    const size_t number = definition_.first_op() + definition_.ops.size();
    definition_.ops.push_back({std::move(primitive), std::move(type),
                               std::move(operands), std::move(attributes)});
    return static_cast<int32_t>(number);
  }

  int32_t Constant(const Type& type, uint64_t bits) {
    return Add("constant", type, {}, {{"value", Element{bits}}});
  }

  int32_t Iota(Ints sizes, Ints strides) {
    return Add("iota", {proto::I64, ToSizes(sizes)}, {},
               {{"start", int64_t{0}}, {"strides", ToSizes(strides)}});
  }

  int32_t Map(std::string function, DType dtype, const Operands& operands) {
    return Add("map", {dtype, TypeOf(operands[0]).sizes}, operands,
               {{"function", std::move(function)}});
  }

  int32_t Convert(int32_t value, DType dtype) {
    if (TypeOf(value).dtype == dtype) return value;
    return Map("convert", dtype, {value});
  }

  int32_t Bitcast(int32_t value, DType dtype) {
    if (IsFloat(TypeOf(value).dtype) || IsFloat(dtype)) {
      if (TypeOf(value).dtype != dtype) return Map("bitcast", dtype, {value});
    }
    return Convert(value, dtype);
  }

  int32_t Reshape(int32_t value, const Sizes& sizes) {
    if (TypeOf(value).sizes == sizes) return value;
    return Add("reshape", {TypeOf(value).dtype, sizes}, {value});
  }

  int32_t Flatten(int32_t value) {
    return Reshape(value, {Product(TypeOf(value).sizes)});
  }

  int32_t Reindex(int32_t value, const Sizes& sizes, const Sizes& dims) {
    bool identity = TypeOf(value).sizes == sizes;
    for (int64_t d = 0; identity && d < std::ssize(dims); ++d) {
      identity = dims[d] == d || sizes[d] == 1;
    }
    if (identity) return value;
    return Add("reindex", {TypeOf(value).dtype, sizes}, {value},
               {{"dims", dims}});
  }

  // A slice or update_slice that the function's scalars shift along `shifted`.
  int32_t Slicing(std::string primitive, const Sizes& sizes, Operands operands,
                  const Sizes& steps, const Sizes& shifted = {}) {
    const Type type{TypeOf(operands[0]).dtype, sizes};
    for (size_t i = 0; i < shifted.size(); ++i) operands.push_back(Scalar(i));
    return Add(std::move(primitive), type, std::move(operands),
               {{"offsets", Sizes(sizes.size(), 0)},
                {"strides", steps},
                {"shifted_dims", shifted}});
  }

 private:
  Definition& definition_;
};

// Appends a call of the function whose output `define` builds, which may depend
// only on `name`, `key`, the types of `inputs` and the number of `scalars`.
template <size_t kInputs>
ValuePtr Call(Tape& tape, std::string_view name, Hasher& key,
              std::array<ValuePtr, kInputs> inputs, const Scalars& scalars,
              absl::FunctionRef<int32_t(Builder&)> define) {
  static absl::NoDestructor<LruCache<Fingerprint, FunctionPtr>> functions(4096);
  key.Add(name, scalars.size());
  for (const ValuePtr& input : inputs) key.Add(input->type);
  FunctionPtr& function = (*functions)[key.Finish()];
  if (!function) {
    Definition definition{.name = std::string(name), .takes_offsets = true};
    for (const ValuePtr& input : inputs) {
      definition.inputs.push_back(input->type);
    }
    definition.scalars.assign(scalars.size(), proto::I64);
    Builder builder(definition);
    definition.outputs = {define(builder)};
    function = std::make_shared<Function>(std::move(definition));
  }
  if (function->Forwards(0)) return inputs[function->outputs[0]];
  return tape.Append(function, inputs, scalars)[0];
}

// The dimensions of `layout`, the outermost in memory first.
Sizes PhysicalOrder(const StridedLayout& layout) {
  Sizes order(layout.sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int64_t d) { return layout.strides[d]; });
  return order;
}

DType IntegerOf(int64_t width) {
  return width == 1   ? proto::U8
         : width == 2 ? proto::I16
         : width == 4 ? proto::I32
                      : proto::I64;
}

int32_t Resize(int32_t value, int64_t count, Builder& b) {
  const int64_t present = Product(b.TypeOf(value).sizes);
  if (present == count) return value;
  value = b.Flatten(value);
  if (present > count) return b.Slicing("slice", {count}, {value}, {1});
  const int32_t zeros = b.Constant({b.TypeOf(value).dtype, {count}}, 0);
  return b.Slicing("update_slice", {count}, {zeros, value}, {1});
}

// Each row holds the `narrow` parts of one `wide` integer. Returns the bit
// offset of each part.
int32_t PartShifts(const Sizes& rows, DType wide, DType narrow, Builder& b) {
  return b.Convert(b.Iota(rows, Sizes{0, 8 * BytesOf(narrow)}), wide);
}

int32_t SplitIntegers(int32_t value, DType narrow, Builder& b) {
  const Type type = b.TypeOf(value);
  const Sizes rows = {Product(type.sizes),
                      BytesOf(type.dtype) / BytesOf(narrow)};
  const int32_t parts = b.Map("shr", type.dtype,
                              {b.Reindex(b.Flatten(value), rows, {0}),
                               PartShifts(rows, type.dtype, narrow, b)});
  return b.Flatten(b.Convert(parts, narrow));
}

int32_t JoinIntegers(int32_t value, DType wide, Builder& b) {
  const Type type = b.TypeOf(value);
  const int64_t ratio = BytesOf(wide) / BytesOf(type.dtype);
  const Sizes rows = {CeilDiv(Product(type.sizes), ratio), ratio};
  value = b.Convert(b.Reshape(Resize(value, Product(rows), b), rows), wide);
  const uint64_t mask = Encode({.integer = -1}, type.dtype);
  value = b.Map("and", wide, {value, b.Constant({wide, rows}, mask)});
  value = b.Map("shl", wide, {value, PartShifts(rows, wide, type.dtype, b)});
  return b.Add("reduce", {wide, {rows[0]}}, {value},
               {{"combiner", "add"}, {"dims", Sizes{1}}});
}

// The flat position of each element of `layout`, whose offset is scalar 0.
int32_t Positions(const StridedLayout& layout, Builder& b) {
  return b.Map("add", proto::I64,
               {b.Iota(layout.sizes, layout.strides),
                b.Reindex(b.Scalar(0), ToSizes(layout.sizes), {})});
}

// Only dimensions with room to move shift, so the others can still be split.
struct Shifts {
  explicit Shifts(const StridedSlice& slice) {
    for (size_t d = 0; d < slice.shape.size(); ++d) {
      if ((slice.sizes[d] - 1) * slice.steps[d] + 1 < slice.shape[d]) {
        dims.push_back(static_cast<int64_t>(d));
        scalars.push_back({.integer = slice.starts[d]});
      }
    }
  }

  Sizes dims;
  Scalars scalars;
};

// The inverse of the reindex in `slice`.
int32_t ToSliceOrder(int32_t value, const StridedSlice& slice, Builder& b) {
  Sizes dims(b.TypeOf(value).sizes.size(), -1);
  for (int64_t d = 0; d < std::ssize(slice.dims); ++d) {
    if (slice.dims[d] >= 0) dims[slice.dims[d]] = d;
  }
  return b.Reindex(value, slice.sizes, dims);
}

// A scatter that keeps the base's dimensions, so that the passes can see the
// diagonal in it. Null unless `layout` walks one, of a large base.
ValuePtr InsertDiagonal(Tape& tape, const ValuePtr& base,
                        const StridedLayout& layout, const ValuePtr& update) {
  if (!IsExpansion(Product(base->type.sizes), 0)) return nullptr;
  const auto slice = MatchSlice(layout, base->type.sizes, /*diagonals=*/true);
  const auto repeats = [&](int64_t dim) {
    return dim >= 0 && std::ranges::count(slice->dims, dim) > 1;
  };
  if (!slice || std::ranges::none_of(slice->dims, repeats)) return nullptr;
  const Shifts shifts(*slice);
  const auto define = [&](Builder& b) {
    const int32_t whole = b.Reshape(0, slice->shape);
    const int32_t part =
        b.Slicing("slice", slice->sizes, {whole}, slice->steps, shifts.dims);
    Operands operands = {part, 1};
    for (int64_t dim : slice->dims) {
      Sizes strides(layout.sizes.size(), 0);
      if (dim >= 0) strides[dim] = 1;
      operands.push_back(b.Iota(layout.sizes, strides));
    }
    const int32_t written = b.Add(
        "scatter", b.TypeOf(part), operands,
        {{"combiner", "replace"}, {"dims", Sizes(slice->dims.size(), -1)}});
    return b.Reshape(b.Slicing("update_slice", slice->shape, {whole, written},
                               slice->steps, shifts.dims),
                     b.TypeOf(0).sizes);
  };
  return Call<2>(tape, "write to a diagonal",
                 Hasher().Add(layout.strides, slice->shape), {base, update},
                 shifts.scalars, define);
}

}  // namespace

ValuePtr Zeros(Tape& tape, const Type& type) {
  return Call<0>(tape, "zeros", Hasher().Add(type), {}, {},
                 [&](Builder& b) { return b.Constant(type, 0); });
}

ValuePtr Convert(Tape& tape, ValuePtr value, DType dtype) {
  return Call<1>(tape, "convert", Hasher().Add(dtype), {std::move(value)}, {},
                 [&](Builder& b) { return b.Convert(0, dtype); });
}

ValuePtr Copy(Tape& tape, ValuePtr value) {
  const auto define = [](Builder& b) {
    return b.Add("reshape", b.TypeOf(0), {0});
  };
  Hasher key;
  return Call<1>(tape, "copy", key, {std::move(value)}, {}, define);
}

ValuePtr Reinterpret(Tape& tape, ValuePtr value, DType dtype, int64_t count) {
  const int64_t from = BytesOf(value->type.dtype), to = BytesOf(dtype);
  const auto define = [&](Builder& b) {
    int32_t bits = from == to ? 0 : b.Bitcast(0, IntegerOf(from));
    if (from > to) bits = SplitIntegers(bits, IntegerOf(to), b);
    if (from < to) bits = JoinIntegers(bits, IntegerOf(to), b);
    return Resize(b.Bitcast(bits, dtype), count, b);
  };
  return Call<1>(tape, "reinterpret", Hasher().Add(dtype, count),
                 {std::move(value)}, {}, define);
}

ValuePtr Extract(Tape& tape, ValuePtr base, const StridedLayout& layout) {
  const Sizes sizes = ToSizes(layout.sizes);
  Hasher key;
  key.Add(layout.sizes);
  if (layout.IsContiguous() && Product(sizes) == Product(base->type.sizes)) {
    return Call<1>(tape, "reshape", key, {std::move(base)}, {},
                   [&](Builder& b) { return b.Reshape(0, sizes); });
  }
  key.Add(layout.strides);
  const auto slice = MatchSlice(layout, base->type.sizes, /*diagonals=*/true);
  if (!slice) {
    const auto define = [&](Builder& b) {
      return b.Add("gather", {b.TypeOf(0).dtype, sizes},
                   {b.Flatten(0), Positions(layout, b)}, {{"dims", Sizes{-1}}});
    };
    return Call<1>(tape, "strided read", key, {std::move(base)},
                   {{.integer = layout.offset}}, define);
  }
  const Shifts shifts(*slice);
  const auto define = [&](Builder& b) {
    int32_t value = b.Reshape(0, slice->shape);
    if (slice->sizes != slice->shape) {
      value =
          b.Slicing("slice", slice->sizes, {value}, slice->steps, shifts.dims);
    }
    return b.Reindex(value, sizes, slice->dims);
  };
  return Call<1>(tape, "view", key.Add(slice->shape), {std::move(base)},
                 shifts.scalars, define);
}

ValuePtr Insert(Tape& tape, ValuePtr base, const StridedLayout& layout,
                ValuePtr update) {
  if (ValuePtr result = InsertDiagonal(tape, base, layout, update)) {
    return result;
  }
  Hasher key;
  key.Add(layout.strides);
  const auto slice = MatchSlice(layout, base->type.sizes, /*diagonals=*/false);
  if (!slice) {
    const auto define = [&](Builder& b) {
      const int32_t flat = b.Flatten(0);
      return b.Reshape(
          b.Add("scatter", b.TypeOf(flat), {flat, 1, Positions(layout, b)},
                {{"combiner", "replace"}, {"dims", Sizes{-1}}}),
          b.TypeOf(0).sizes);
    };
    return Call<2>(tape, "strided write", key,
                   {std::move(base), std::move(update)},
                   {{.integer = layout.offset}}, define);
  }
  const Shifts shifts(*slice);
  const auto define = [&](Builder& b) {
    const int32_t updated =
        b.Slicing("update_slice", slice->shape,
                  {b.Reshape(0, slice->shape), ToSliceOrder(1, *slice, b)},
                  slice->steps, shifts.dims);
    // A flat base has no dimensions worth going back to.
    const Sizes sizes = b.TypeOf(0).sizes;
    return sizes.size() > 1 ? b.Reshape(updated, sizes) : updated;
  };
  return Call<2>(tape, "write through a view", key.Add(slice->shape),
                 {std::move(base), std::move(update)}, shifts.scalars, define);
}

Sizes PhysicalSizes(const StridedLayout& layout) {
  if (layout.IsContiguous()) return ToSizes(layout.sizes);
  Sizes sizes;
  for (int64_t d : PhysicalOrder(layout)) sizes.push_back(layout.sizes[d]);
  return sizes;
}

ValuePtr ToPhysicalOrder(Tape& tape, ValuePtr value,
                         const StridedLayout& layout) {
  if (layout.IsContiguous()) return value;
  const auto define = [&](Builder& b) {
    const Sizes order = PhysicalOrder(layout);
    Sizes dims(order.size());
    for (int64_t i = 0; i < std::ssize(order); ++i) dims[order[i]] = i;
    return b.Reindex(0, PhysicalSizes(layout), dims);
  };
  return Call<1>(tape, "transpose", Hasher().Add(layout.strides),
                 {std::move(value)}, {}, define);
}

}  // namespace tarry::frontend

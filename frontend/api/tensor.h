// A lazy tensor for C++17, installed as <tarry/tensor.h>. It is all inline and
// calls only the C API, so a program may use any compiler and C++ library.
// docs/embedding.md is its guide.

#ifndef TARRY_FRONTEND_API_TENSOR_H_
#define TARRY_FRONTEND_API_TENSOR_H_

#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "frontend/api/api.h"

namespace tarry {
inline namespace lazy {

using Shape = std::vector<int64_t>;

// A bad shape or dtype is thrown by the call that has it. A failed execution is
// thrown by the call that reads its result.
class Error : public std::runtime_error {
 public:
  Error(tarry_code code, const std::string& message)
      : std::runtime_error(message), code_(code) {}

  tarry_code code() const { return code_; }

 private:
  tarry_code code_;
};

inline void ThrowIfFailed(tarry_status* status) {
  if (status == nullptr) return;
  const std::unique_ptr<tarry_status, void (*)(tarry_status*)> owner(
      status, tarry_status_free);
  throw Error(tarry_status_code(status), tarry_status_message(status));
}

// Make one at the top of `main`. It checks the library's version, and in the
// end stops the devices for good.
class Library {
 public:
  Library() {
    ThrowIfFailed(tarry_check_version(TARRY_API_MAJOR, TARRY_API_MINOR));
  }
  Library(const Library&) = delete;
  Library& operator=(const Library&) = delete;
  ~Library() { tarry_shutdown(); }
};

template <typename T>
constexpr tarry_dtype DTypeOf() {
  static_assert(std::is_same_v<T, bool> || std::is_same_v<T, uint8_t> ||
                    (std::is_signed_v<T> && sizeof(T) <= 8),
                "tarry has no dtype for this type");
  if (std::is_same_v<T, bool>) return TARRY_BOOL;
  if (std::is_same_v<T, uint8_t>) return TARRY_U8;
  if (std::is_floating_point_v<T>)
    return sizeof(T) == 4 ? TARRY_F32 : TARRY_F64;
  if (sizeof(T) <= 2) return sizeof(T) == 1 ? TARRY_I8 : TARRY_I16;
  return sizeof(T) == 4 ? TARRY_I32 : TARRY_I64;
}

namespace internal {

[[noreturn]] inline void Refuse(const std::string& message) {
  throw Error(TARRY_INVALID_ARGUMENT, message);
}

inline std::string ToString(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) {
    text += (text.empty() ? "" : ", ") + std::to_string(size);
  }
  return "[" + text + "]";
}

inline bool IsFloat(tarry_dtype dtype) { return dtype >= TARRY_F16; }

template <typename T>
int32_t Count(const std::vector<T>& items) {
  return static_cast<int32_t>(items.size());
}

}  // namespace internal

// Attributes of a primitive. They borrow their arguments.
inline tarry_attribute Attribute(const char* name, int64_t value) {
  tarry_attribute attribute = {name, TARRY_ATTRIBUTE_INTEGER, {}, 0, {}, {}};
  attribute.scalar.integer = value;
  return attribute;
}
inline tarry_attribute Attribute(const char* name, const Shape& values) {
  return {name,
          TARRY_ATTRIBUTE_INTEGERS,
          {},
          internal::Count(values),
          values.data(),
          {}};
}
inline tarry_attribute Attribute(const char* name, const std::string& text) {
  return {name, TARRY_ATTRIBUTE_TEXT, {}, 0, {}, text.c_str()};
}

// A value that is computed when it is read or synced. It never changes, so
// copies are cheap and `x += y` only makes `x` name a new value.
class Tensor {
 public:
  static Tensor Zeros(Shape shape, tarry_dtype dtype = TARRY_F32) {
    return Tensor(std::move(shape), dtype);
  }

  // `value` is an input of the graph: another one compiles nothing.
  template <typename T>
  static Tensor Full(const Shape& shape, T value,
                     tarry_dtype dtype = DTypeOf<T>()) {
    tarry_scalar scalar = {};
    if (internal::IsFloat(dtype)) {
      scalar.real = static_cast<double>(value);
    } else if (std::is_floating_point_v<T>) {
      internal::Refuse("an integer tensor takes no floating-point number");
    } else {
      scalar.integer = static_cast<int64_t>(value);
    }
    const Shape none;
    return Record("reindex", {}, dtype, {}, &scalar, {Attribute("dims", none)})
        .BroadcastTo(shape);
  }

  // 0 to `count` - 1, as i64.
  static Tensor Iota(int64_t count) {
    return Apply("iota", {count}, TARRY_I64, {},
                 {Attribute("start", 0), Attribute("strides", Shape{1})});
  }

  // `values` are in row-major order.
  template <typename T>
  static Tensor FromVector(const std::vector<T>& values, Shape shape) {
    Tensor tensor(std::move(shape), DTypeOf<T>());
    if (tensor.size() != static_cast<int64_t>(values.size())) {
      internal::Refuse(std::to_string(values.size()) + " values do not fill " +
                       internal::ToString(tensor.shape_));
    }
    const tarry_view view = tensor.view();
    if constexpr (std::is_same_v<T, bool>) {
      const std::vector<uint8_t> bytes(values.begin(), values.end());
      ThrowIfFailed(tarry_write(&view, bytes.data()));
    } else {
      ThrowIfFailed(tarry_write(&view, values.data()));
    }
    return tensor;
  }

  static Tensor FromDLPack(const DLTensor& source) {
    tarry_type type;
    ThrowIfFailed(tarry_dlpack_type(&source, &type));
    Tensor tensor(Shape(type.sizes, type.sizes + type.rank), type.dtype);
    const tarry_view view = tensor.view();
    ThrowIfFailed(tarry_write_dlpack(&view, &source));
    return tensor;
  }

  // Any primitive of docs/primitives.md, whose result has the given type.
  static Tensor Apply(const char* primitive, Shape shape, tarry_dtype dtype,
                      const std::vector<Tensor>& operands,
                      const std::vector<tarry_attribute>& attributes = {}) {
    return Record(primitive, std::move(shape), dtype, operands, nullptr,
                  attributes);
  }

  tarry_dtype dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t rank() const { return internal::Count(shape_); }
  int64_t size() const {
    int64_t product = 1;
    for (int64_t size : shape_) product *= size;
    return product;
  }
  // `dim` as counted from the front; a negative one counts from the back.
  int64_t Axis(int64_t dim) const {
    if (-rank() <= dim && dim < rank()) return dim < 0 ? dim + rank() : dim;
    internal::Refuse(internal::ToString(shape_) + " has no dimension " +
                     std::to_string(dim));
  }
  // For reading through the C API. It lasts as long as this object is
  // unchanged.
  tarry_view view() const {
    return {storage_.get(), dtype_,          internal::Count(shape_),
            shape_.data(),  strides_.data(), offset_};
  }

  // These three wait for the value. The first two convert it to `T`.
  template <typename T>
  std::vector<T> ToVector() const {
    std::vector<std::conditional_t<std::is_same_v<T, bool>, uint8_t, T>> values(
        size());
    const Tensor converted = To(DTypeOf<T>());
    const tarry_view source = converted.view();
    ThrowIfFailed(tarry_read(&source, values.data()));
    if constexpr (std::is_same_v<T, bool>) {
      return {values.begin(), values.end()};
    } else {
      return values;
    }
  }
  template <typename T>
  T Item() const {
    return Reshape({}).ToVector<T>()[0];
  }
  // The caller frees the result through its `deleter`.
  DLManagedTensorVersioned* ToDLPack() const {
    DLManagedTensorVersioned* copy = nullptr;
    const tarry_view source = view();
    ThrowIfFailed(tarry_read_dlpack(&source, &copy));
    return copy;
  }

  Tensor To(tarry_dtype dtype) const {
    if (dtype == dtype_) return *this;
    return Apply("map", shape_, dtype, {*this},
                 {Attribute("function", "convert")});
  }

  Tensor Reshape(Shape shape) const {
    return Apply("reshape", std::move(shape), dtype_, {*this});
  }

  Tensor Transpose(int64_t a = -2, int64_t b = -1) const {
    Tensor result = *this;
    std::swap(result.shape_[Axis(a)], result.shape_[Axis(b)]);
    std::swap(result.strides_[Axis(a)], result.strides_[Axis(b)]);
    return result;
  }

  // The positions from `begin` up to `end` along `dim`.
  Tensor Slice(int64_t dim, int64_t begin, int64_t end) const {
    dim = Axis(dim);
    if (begin < 0 || end < begin || shape_[dim] < end) {
      internal::Refuse("cannot slice " + internal::ToString(shape_) + " from " +
                       std::to_string(begin) + " to " + std::to_string(end) +
                       " along dimension " + std::to_string(dim));
    }
    Tensor result = *this;
    result.shape_[dim] = end - begin;
    result.offset_ += begin * strides_[dim];
    return result;
  }

  // By NumPy's rule.
  Tensor BroadcastTo(const Shape& shape) const {
    CountBytes(shape, dtype_);
    Tensor result = *this;
    result.shape_ = shape;
    result.strides_.assign(shape.size(), 0);
    const int64_t added = result.rank() - rank();
    for (int64_t d = 0; d < rank(); ++d) {
      if (added >= 0 && shape_[d] == shape[added + d]) {
        result.strides_[added + d] = strides_[d];
      } else if (added < 0 || shape_[d] != 1) {
        internal::Refuse("cannot broadcast " + internal::ToString(shape_) +
                         " to " + internal::ToString(shape));
      }
    }
    return result;
  }

 private:
  Tensor(Shape shape, tarry_dtype dtype)
      : storage_(tarry_storage_create(CountBytes(shape, dtype)),
                 tarry_storage_release),
        dtype_(dtype),
        shape_(std::move(shape)),
        strides_(shape_.size(), 1) {
    for (int64_t d = rank() - 1; d > 0; --d) {
      strides_[d - 1] = strides_[d] * std::max<int64_t>(shape_[d], 1);
    }
  }

  static int64_t CountBytes(const Shape& shape, tarry_dtype dtype) {
    constexpr int64_t kWidths[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8};
    if (static_cast<size_t>(dtype) > TARRY_F64)
      internal::Refuse("no such dtype");
    int64_t bytes = kWidths[dtype], bound = bytes;
    for (int64_t size : shape) {
      if (size < 0 || size > INT64_MAX / bound) {
        internal::Refuse("the sizes " + internal::ToString(shape) +
                         " are negative or too large");
      }
      bound *= std::max<int64_t>(size, 1);
      bytes *= size;
    }
    return bytes;
  }

  // Records a function of one step, over `operands` and then any `scalar`.
  static Tensor Record(const char* primitive, Shape shape, tarry_dtype dtype,
                       const std::vector<Tensor>& operands,
                       const tarry_scalar* scalar,
                       const std::vector<tarry_attribute>& attributes) {
    using internal::Count;
    std::vector<tarry_view> views;
    std::vector<tarry_type> types;
    for (const Tensor& operand : operands) {
      views.push_back(operand.view());
      types.push_back(operand.type());
    }
    const int32_t scalars = scalar != nullptr ? 1 : 0;
    const int32_t output = Count(operands) + scalars;
    std::vector<int32_t> values(output);
    std::iota(values.begin(), values.end(), 0);

    Tensor result(std::move(shape), dtype);
    const tarry_step step = {primitive,         result.type(),
                             Count(values),     values.data(),
                             Count(attributes), attributes.data()};
    const tarry_definition definition = {
        primitive, Count(types), types.data(), scalars, &dtype, 1, &step,
        1,         &output};
    tarry_function* function = nullptr;
    ThrowIfFailed(tarry_function_create(&definition, &function));
    const tarry_view target = result.view();
    tarry_status* status =
        tarry_record(function, views.data(), scalar, &target);
    tarry_function_release(function);
    ThrowIfFailed(status);
    return result;
  }

  tarry_type type() const {
    return {dtype_, internal::Count(shape_), shape_.data()};
  }

  std::shared_ptr<tarry_storage> storage_;
  tarry_dtype dtype_;
  Shape shape_, strides_;
  int64_t offset_ = 0;
};

// A tensor, or a number that takes the dtype of the tensor beside it.
class Operand {
 public:
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  template <typename T, typename = std::enable_if_t<std::is_arithmetic_v<T>>>
  Operand(T number) {
    if constexpr (std::is_floating_point_v<T>) {
      real_ = number;
    } else {
      integer_ = static_cast<int64_t>(number);
    }
  }

  // Two numbers together are f32 if either is floating-point, and else i64.
  Tensor Beside(const Operand& other) const {
    if (tensor_) return *tensor_;
    const tarry_dtype own = real_ || other.real_ ? TARRY_F32 : TARRY_I64;
    const tarry_dtype dtype = other.tensor_ ? other.tensor_->dtype() : own;
    return real_ ? Tensor::Full({}, *real_, dtype)
                 : Tensor::Full({}, integer_, dtype);
  }

 private:
  std::optional<Tensor> tensor_;
  std::optional<double> real_;
  int64_t integer_ = 0;
};

// --- Elementwise. Shapes broadcast, but dtypes never convert by themselves.
// ---

// Any scalar function of docs/primitives.md, with a result of `dtype`.
inline Tensor Map(const std::string& function, std::vector<Tensor> operands,
                  tarry_dtype dtype) {
  Shape shape;
  for (const Tensor& operand : operands) {
    const Shape& own = operand.shape();
    if (own.size() > shape.size()) {
      shape.insert(shape.begin(), own.size() - shape.size(), 1);
    }
    const auto pick = [](int64_t a, int64_t b) { return b == 1 ? a : b; };
    std::transform(own.rbegin(), own.rend(), shape.rbegin(), shape.rbegin(),
                   pick);
  }
  for (Tensor& operand : operands) operand = operand.BroadcastTo(shape);
  return Tensor::Apply("map", shape, dtype, operands,
                       {Attribute("function", function)});
}

inline Tensor Map(const std::string& function, const Tensor& x) {
  return Map(function, {x}, x.dtype());
}

inline Tensor Map(const std::string& function, const Operand& a,
                  const Operand& b) {
  const Tensor first = a.Beside(b);
  return Map(function, {first, b.Beside(a)}, first.dtype());
}

inline Tensor Compare(const std::string& function, const Operand& a,
                      const Operand& b) {
  return Map(function, {a.Beside(b), b.Beside(a)}, TARRY_BOOL);
}

inline Tensor Where(const Tensor& condition, const Operand& a,
                    const Operand& b) {
  const Tensor first = a.Beside(b);
  return Map("select", {condition, first, b.Beside(a)}, first.dtype());
}

// clang-format off
inline Tensor operator-(const Tensor& x) { return Map("neg", x); }
inline Tensor Abs(const Tensor& x) { return Map("abs", x); }
inline Tensor Sqrt(const Tensor& x) { return Map("sqrt", x); }
inline Tensor Exp(const Tensor& x) { return Map("exp", x); }
inline Tensor Log(const Tensor& x) { return Map("log", x); }
inline Tensor Sin(const Tensor& x) { return Map("sin", x); }
inline Tensor Cos(const Tensor& x) { return Map("cos", x); }
inline Tensor Tanh(const Tensor& x) { return Map("tanh", x); }

inline Tensor operator+(const Operand& a, const Operand& b) { return Map("add", a, b); }
inline Tensor operator-(const Operand& a, const Operand& b) { return Map("sub", a, b); }
inline Tensor operator*(const Operand& a, const Operand& b) { return Map("mul", a, b); }
inline Tensor operator/(const Operand& a, const Operand& b) { return Map("div", a, b); }
inline Tensor Pow(const Operand& a, const Operand& b) { return Map("pow", a, b); }
inline Tensor Minimum(const Operand& a, const Operand& b) { return Map("min", a, b); }
inline Tensor Maximum(const Operand& a, const Operand& b) { return Map("max", a, b); }

inline Tensor& operator+=(Tensor& a, const Operand& b) { return a = a + b; }
inline Tensor& operator-=(Tensor& a, const Operand& b) { return a = a - b; }
inline Tensor& operator*=(Tensor& a, const Operand& b) { return a = a * b; }
inline Tensor& operator/=(Tensor& a, const Operand& b) { return a = a / b; }

inline Tensor operator==(const Operand& a, const Operand& b) { return Compare("eq", a, b); }
inline Tensor operator!=(const Operand& a, const Operand& b) { return Compare("ne", a, b); }
inline Tensor operator<(const Operand& a, const Operand& b) { return Compare("lt", a, b); }
inline Tensor operator<=(const Operand& a, const Operand& b) { return Compare("le", a, b); }
inline Tensor operator>(const Operand& a, const Operand& b) { return Compare("lt", b, a); }
inline Tensor operator>=(const Operand& a, const Operand& b) { return Compare("le", b, a); }
// clang-format on

// --- Reductions over `dims`, which vanish. None stands for all. ---

inline Tensor Reduce(const std::string& combiner, const Tensor& x, Shape dims) {
  if (dims.empty()) {
    dims.resize(x.rank());
    std::iota(dims.begin(), dims.end(), 0);
  }
  for (int64_t& dim : dims) dim = x.Axis(dim);
  std::sort(dims.begin(), dims.end());
  Shape kept;
  for (int64_t d = 0; d < x.rank(); ++d) {
    if (!std::binary_search(dims.begin(), dims.end(), d)) {
      kept.push_back(x.shape()[d]);
    }
  }
  return Tensor::Apply(
      "reduce", kept, x.dtype(), {x},
      {Attribute("combiner", combiner), Attribute("dims", dims)});
}

// Booleans are counted, as i64.
inline Tensor Sum(const Tensor& x, const Shape& dims = {}) {
  return Reduce("add", x.dtype() == TARRY_BOOL ? x.To(TARRY_I64) : x, dims);
}

inline Tensor Min(const Tensor& x, const Shape& dims = {}) {
  return Reduce("min", x, dims);
}

inline Tensor Max(const Tensor& x, const Shape& dims = {}) {
  return Reduce("max", x, dims);
}

inline Tensor Mean(const Tensor& x, const Shape& dims = {}) {
  if (!internal::IsFloat(x.dtype())) {
    internal::Refuse("a mean needs a floating-point tensor");
  }
  // A half type would hold neither the sum nor the count.
  const Tensor sum = Sum(x.dtype() < TARRY_F32 ? x.To(TARRY_F32) : x, dims);
  return (sum / (x.size() / std::max<int64_t>(sum.size(), 1))).To(x.dtype());
}

// The product of two matrices, or of two batches of them.
inline Tensor MatMul(const Tensor& a, const Tensor& b) {
  Shape shape = a.shape();
  shape[a.Axis(-1)] = b.shape()[b.Axis(-1)];
  return Tensor::Apply("dot", shape, a.dtype(), {a, b});
}

// --- Devices. ---

// The same value, with a hint to split it along `dim` or to keep it whole.
inline Tensor Shard(const Tensor& x, int64_t dim) {
  return Tensor::Apply("place", x.shape(), x.dtype(), {x},
                       {Attribute("dim", x.Axis(dim))});
}

inline Tensor Replicate(const Tensor& x) {
  return Tensor::Apply("place", x.shape(), x.dtype(), {x},
                       {Attribute("dim", -1)});
}

// Launches what has been recorded; with `wait`, also waits for it.
inline void Sync(bool wait = false) { ThrowIfFailed(tarry_sync(wait ? 1 : 0)); }

// Ends a step of a loop. Steps that repeat are compiled once, with fusion.
inline void MarkStep() { ThrowIfFailed(tarry_mark_step()); }

inline std::vector<std::string> Devices() {
  int32_t count = 0;
  ThrowIfFailed(tarry_device_count(&count));
  std::vector<std::string> names(count);
  for (int32_t i = 0; i < count; ++i) names[i] = tarry_device_name(i);
  return names;
}

inline tarry_metrics Metrics() {
  tarry_metrics metrics = {};
  ThrowIfFailed(tarry_get_metrics(&metrics));
  return metrics;
}

}  // namespace lazy
}  // namespace tarry

#endif  // TARRY_FRONTEND_API_TENSOR_H_

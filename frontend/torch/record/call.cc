#include "frontend/torch/record/call.h"

#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>

#include <algorithm>

#include "frontend/torch/device/captured_graph.h"
#include "frontend/torch/device/storage.h"

namespace tarry::pytorch {
namespace {

// PyTorch wraps a Python number in a tensor where the schema wants one.
c10::IValue Unwrap(const at::Tensor& number) {
  switch (number.scalar_type()) {
    case c10::kDouble:
      return *static_cast<const double*>(number.const_data_ptr());
    case c10::kLong:
      return *static_cast<const int64_t*>(number.const_data_ptr());
    default:
      return number.item();
  }
}

bool IsWrappedNumber(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_wrapped_number();
}

c10::IValue ToMeta(const c10::IValue& value) {
  if (value.isList()) return ToMetaList(value.toListRef());
  if (value.isGenerator()) return {};
  if (!value.isTensor()) return value;
  const at::Tensor& tensor = value.toTensor();
  if (!tensor.defined()) return {};
  if (IsWrappedNumber(tensor)) return Unwrap(tensor);
  if (!tensor.is_privateuseone()) return tensor.tensor_data();
  const at::Tensor meta(at::detail::empty_strided_meta(
      tensor.sizes(), tensor.strides(), tensor.scalar_type()));
  meta._set_conj(tensor.is_conj());
  meta._set_neg(tensor.is_neg());
  return meta;
}

bool AllowsTf32(at::Float32Op op) {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, op) ==
         at::Float32Precision::TF32;
}

}  // namespace

c10::IValue ToMetaList(c10::ArrayRef<c10::IValue> values) {
  c10::impl::GenericList list(c10::AnyType::get());
  for (const c10::IValue& value : values) list.push_back(ToMeta(value));
  return list;
}

Call::Call(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments)
    : variables_(2) {
  AddToKey(reinterpret_cast<uintptr_t>(&op.schema()));
  AddToKey(c10::get_default_dtype_as_scalartype());
  AddToKey(AllowsTf32(at::Float32Op::MATMUL));
  AddToKey(AllowsTf32(at::Float32Op::CONV));
  for (const c10::IValue& argument : arguments) Add(argument);
  if (op.hasTag(at::Tag::nondeterministic_seeded)) {
    // A custom op that is given a CPU generator falls back and draws from it.
    if (generator_ && generator_->device().is_cpu() && !IsAten(op)) {
      traceable_ = false;
      return;
    }
    random_ =
        CapturedGraph::Current() ? RandomStream() : NextStream(generator_);
    SetStream(*random_, variables_);
  }
}

void Call::SetStream(RandomStream stream,
                     c10::SmallVectorImpl<tarry_scalar>& variables) {
  variables[0].integer = static_cast<int64_t>(stream.seed);
  variables[1].integer = static_cast<int64_t>(stream.index);
}

void Call::Add(const c10::IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (!tensor.defined()) return AddToKey('n');
    if (IsWrappedNumber(tensor)) return Add(Unwrap(tensor));
    traceable_ &= DtypeOf(c10::toRealValueType(tensor.scalar_type())) &&
                  tensor.layout() == c10::kStrided;
    if (!traceable_) return;
    if (tensor.is_privateuseone()) return AddDeviceTensor(tensor);
    AddHostTensor(tensor);
  } else if (value.isInt()) {
    AddToKey('i');
    variables_.push_back({.integer = value.toInt()});
  } else if (value.isDouble()) {
    AddToKey('r');
    variables_.push_back({.real = value.toDouble()});
  } else if (value.isComplexDouble()) {
    AddToKey('c');
    AddComplex(value.toComplexDouble());
  } else if (value.isBool()) {
    AddToKey(value.toBool() ? '1' : '0');
  } else if (value.isNone()) {
    AddToKey('n');
  } else if (value.isList()) {
    AddToKey('[');
    for (const c10::IValue& element : value.toListRef()) Add(element);
    AddToKey(']');
  } else if (value.isString()) {
    const std::string& text = value.toStringRef();
    AddToKey('s');
    key_.append(text.c_str(), text.c_str() + text.size() + 1);
  } else if (value.isGenerator()) {
    AddToKey('n');
    generator_ = value.toGenerator();
  } else if (value.isDevice() && value.toDevice().type() == kDeviceType) {
    AddToKey('d');
  } else {
    traceable_ = false;
  }
}

void Call::AddComplex(c10::complex<double> number) {
  variables_.append({{.real = number.real()}, {.real = number.imag()}});
}

// The key holds all that PyTorch looks at when it lays out a result.
void Call::AddDeviceTensor(const at::Tensor& tensor) {
  const c10::IntArrayRef sizes = tensor.sizes(), strides = tensor.strides();
  AddToKey(tensor.is_non_overlapping_and_dense() ? 'T' : 't');
  AddToKey(tensor.scalar_type());
  AddToKey(static_cast<char>(2 * tensor.is_conj() + tensor.is_neg()));
  AddToKey(static_cast<char>(sizes.size()));
  for (size_t d = 0; d < sizes.size(); ++d) {
    const int64_t below = std::ranges::count_if(
        strides, [&](int64_t stride) { return stride < strides[d]; });
    AddToKey(static_cast<char>(std::min<int64_t>(sizes[d], 2)));
    AddToKey(static_cast<char>(strides[d] == 0 ? -1 : below));
    variables_.push_back({.integer = sizes[d]});
  }
  tensors_.push_back(&tensor);
}

// A 0-d CPU tensor is a number with a dtype. The tracer rejects the others.
void Call::AddHostTensor(const at::Tensor& tensor) {
  if (!tensor.is_cpu() || tensor.dim() > 0) return AddToKey('x');
  AddToKey('h');
  AddToKey(tensor.scalar_type());
  const c10::Scalar number = tensor.item();
  if (number.isComplex()) return AddComplex(number.toComplexDouble());
  variables_.push_back(number.isFloatingPoint()
                           ? tarry_scalar{.real = number.toDouble()}
                           : tarry_scalar{.integer = number.toLong()});
}

}  // namespace tarry::pytorch

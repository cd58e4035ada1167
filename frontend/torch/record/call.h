// One call of an operator, split into the key that selects a template and the
// variables that the template reads.

#ifndef TARRY_FRONTEND_TORCH_RECORD_CALL_H_
#define TARRY_FRONTEND_TORCH_RECORD_CALL_H_

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/util/SmallVector.h>

#include <optional>
#include <string_view>

#include "frontend/api/api.h"
#include "frontend/torch/device/generator.h"

namespace tarry::pytorch {

// As "aten::add.Tensor".
inline std::string NameOf(const c10::OperatorHandle& op) {
  return c10::toString(op.operator_name());
}

inline bool IsAten(const c10::OperatorHandle& op) {
  return op.operator_name().name.starts_with("aten::");
}

// The arguments for the tracer: meta tensors in place of the device's.
c10::IValue ToMetaList(c10::ArrayRef<c10::IValue> values);

class Call {
 public:
  // Borrows `arguments`. Advances the generator of a random op, unless a graph
  // is being captured: each replay advances it then.
  Call(const c10::OperatorHandle& op, c10::ArrayRef<c10::IValue> arguments);

  // Everything but the variables: the op, dtypes, ranks, which sizes are 0 or
  // 1, the order of strides, flags, strings and PyTorch's global settings.
  std::string_view key() const { return {key_.data(), key_.size()}; }

  // The random seed and stream, then every size and number in argument order.
  // lowering/arguments.py numbers them in the same order.
  c10::ArrayRef<tarry_scalar> variables() const { return variables_; }

  // The arguments that are on the device, in order.
  c10::ArrayRef<const at::Tensor*> tensors() const { return tensors_; }

  const std::optional<RandomStream>& random() const { return random_; }
  const std::optional<at::Generator>& generator() const { return generator_; }

  // Puts `stream` into the first two of a call's `variables`.
  static void SetStream(RandomStream stream,
                        c10::SmallVectorImpl<tarry_scalar>& variables);

  // False if some argument is of a kind that no template can take.
  bool traceable() const { return traceable_; }

 private:
  void Add(const c10::IValue& value);
  void AddComplex(c10::complex<double> number);
  void AddDeviceTensor(const at::Tensor& tensor);
  void AddHostTensor(const at::Tensor& tensor);

  template <typename T>
  void AddToKey(const T& value) {
    const char* bytes = reinterpret_cast<const char*>(&value);
    key_.append(bytes, bytes + sizeof(T));
  }

  c10::SmallVector<char, 256> key_;
  c10::SmallVector<tarry_scalar, 32> variables_;
  c10::SmallVector<const at::Tensor*, 8> tensors_;
  std::optional<at::Generator> generator_;
  std::optional<RandomStream> random_;
  bool traceable_ = true;
};

}  // namespace tarry::pytorch

#endif  // TARRY_FRONTEND_TORCH_RECORD_CALL_H_

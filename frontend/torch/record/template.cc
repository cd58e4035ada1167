#include "frontend/torch/record/template.h"

#include <ATen/Context.h>
#include <ATen/native/Resize.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <deque>
#include <forward_list>
#include <utility>

#include "frontend/torch/device/storage.h"
#include "frontend/torch/record/overlap.h"

namespace tarry::pytorch {
namespace {

// Bounds the memory of a program whose sizes never repeat.
constexpr size_t kMaxFunctions = 1024;

template <typename Container = c10::DimVector>
Container Integers(c10::IntArrayRef ids, const Numbers& numbers) {
  Container values;
  for (int64_t id : ids) values.push_back(std::bit_cast<int64_t>(numbers[id]));
  return values;
}

std::string Format(std::string text, c10::IntArrayRef values) {
  for (int64_t value : values) {
    text.replace(text.find("%d"), 2, std::to_string(value));
  }
  return text;
}

int32_t Count(const auto& container) {
  return static_cast<int32_t>(container.size());
}

// Makes the views of one call. That of a complex tensor has one more dimension,
// which holds the real and the imaginary part.
class RealViews {
 public:
  tarry_view Of(const at::Tensor& tensor, tarry_dtype dtype) {
    tarry_view view = ViewOf(tensor, dtype);
    if (!tensor.is_complex()) return view;
    c10::DimVector& sizes = lists_.emplace_front(tensor.sizes());
    c10::DimVector& strides = lists_.emplace_front(tensor.strides());
    for (int64_t& stride : strides) stride *= 2;
    sizes.push_back(2);
    strides.push_back(1);
    view.rank = Count(sizes);
    view.sizes = sizes.data();
    view.strides = strides.data();
    view.offset *= 2;
    return view;
  }

 private:
  std::forward_list<c10::DimVector> lists_;  // What the views point to.
};

// PyTorch has no hook for `torch.use_deterministic_algorithms`.
void ForwardDeterministicMode() {
  static std::atomic<bool> forwarded = false;
  const bool on = at::globalContext().deterministicAlgorithms();
  if (on == forwarded) return;
  tarry_set_deterministic(on);
  forwarded = on;
}

}  // namespace

// The mirror of lowering/template.py.
class Template::Decoder {
 public:
  explicit Decoder(const Encoding& encoding) : encoding_(encoding) {}

  template <typename... Fields>
  void operator()(Fields&... fields) {
    (Read(fields), ...);
  }

 private:
  template <typename T>
    requires std::is_scalar_v<T>
  void Read(T& value) {
    value = static_cast<T>(encoding_.integers.at(integer_++));
  }

  template <typename T>
  void Read(std::vector<T>& values) {
    values.resize(encoding_.integers.at(integer_++));
    for (T& value : values) Read(value);
  }

  void Read(std::string& text) { text = encoding_.texts.at(text_++); }
  void Read(Instruction& i) { (*this)(i.op, i.real_operands, i.a, i.b); }
  void Read(Type& t) { (*this)(t.dtype, t.sizes); }
  void Read(Input& i) { (*this)(i.tensor, i.type); }
  void Read(Scalar& s) { (*this)(s.dtype, s.number); }
  void Read(Attribute& a) { (*this)(a.name, a.kind, a.text, a.numbers); }
  void Read(PrimitiveOp& s) {
    (*this)(s.primitive, s.type, s.operands, s.attributes);
  }
  void Read(Output& o) {
    (*this)(o.value, o.tensor, o.scalar_type, o.type, o.order);
  }

  const Encoding& encoding_;
  size_t integer_ = 0;
  size_t text_ = 0;
};

Template::Template(std::string name, const Encoding& encoding)
    : name_(std::move(name)) {
  Decoder decode(encoding);
  decode(program_, refusal_, looks_invalid_, inputs_, scalars_, ops_, outputs_,
         results_, parameters_);
}

bool Template::WritesOverArgument(const c10::FunctionSchema& schema,
                                  const Call& call) const {
  return std::ranges::any_of(outputs_, [&](const Output& output) {
    return output.tensor >= 0 &&
           HasUnsafeOverlap(schema, call.tensors()[output.tensor],
                            call.tensors());
  });
}

void Template::Record(const c10::FunctionSchema& schema, const Call& call,
                      const Numbers& numbers, torch::jit::Stack& stack) {
  const Function function = FunctionFor(numbers);

  c10::SmallVector<at::Tensor, 4> destinations;
  RealViews views;
  c10::SmallVector<tarry_view, 8> inputs, outputs;
  for (const Output& output : outputs_) {
    destinations.push_back(Destination(output, call, numbers));
    outputs.push_back(views.Of(destinations.back(), output.type.dtype));
  }
  for (const auto& [tensor, type] : inputs_) {
    inputs.push_back(views.Of(*call.tensors()[tensor], type.dtype));
  }
  ForwardDeterministicMode();
  if (CapturedGraph* graph = CapturedGraph::Current()) {
    std::vector<CapturedGraph::Operand> read, written;
    for (size_t i = 0; i < inputs.size(); ++i) {
      read.push_back({call.tensors()[inputs_[i].tensor], inputs[i]});
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      written.push_back({&destinations[i], outputs[i]});
    }
    graph->AddCall(function, read, ReplayedScalars(call, numbers), written);
  } else {
    Check(tarry_record(function.get(), inputs.data(), ScalarsOf(numbers).data(),
                       outputs.data()));
  }

  if (results_.empty()) std::ranges::for_each(destinations, CountWrite);
  torch::jit::drop(stack, schema.arguments().size());
  const auto tensor = [&](int64_t output) {
    return output < 0 ? at::Tensor() : destinations[output];
  };
  for (size_t i = 0; i < results_.size(); ++i) {
    if (schema.returns()[i].type()->kind() == c10::TypeKind::ListType) {
      stack.emplace_back(c10::fmap(results_[i], tensor));
    } else {
      stack.emplace_back(tensor(results_[i].front()));
    }
  }
}

CapturedGraph::Scalars Template::ScalarsOf(const Numbers& numbers) const {
  CapturedGraph::Scalars scalars;
  for (const Scalar& scalar : scalars_) {
    scalars.push_back(numbers[scalar.number]);
  }
  return scalars;
}

std::function<CapturedGraph::Scalars()> Template::ReplayedScalars(
    const Call& call, const Numbers& numbers) const {
  if (!call.random()) return [scalars = ScalarsOf(numbers)] { return scalars; };
  return [self = shared_from_this(), generator = call.generator(),
          captured = call.variables().vec()] {
    Numbers variables(captured.begin(), captured.end()), redrawn;
    Call::SetStream(NextStream(generator), variables);
    TORCH_INTERNAL_ASSERT(Evaluate(self->program_, variables, redrawn));
    return self->ScalarsOf(redrawn);
  };
}

at::Tensor Template::Destination(const Output& output, const Call& call,
                                 const Numbers& numbers) const {
  const c10::DimVector sizes = Integers(output.type.sizes, numbers);
  const at::Tensor* given =
      output.tensor < 0 ? nullptr : call.tensors()[output.tensor];
  if (given && given->sizes() == sizes) return *given;

  c10::DimVector strides(sizes.size());
  int64_t stride = 1;
  for (int64_t d : output.order) {
    strides[d] = stride;
    stride *= std::max<int64_t>(sizes[d], 1);
  }
  if (!given) return NewTensor(sizes, strides, output.scalar_type);

  for (const Input& input : inputs_) {
    TORCH_CHECK(!given->is_same(*call.tensors()[input.tensor]),
                "output with shape ", given->sizes(),
                " doesn't match the broadcast shape ", c10::IntArrayRef(sizes));
  }
  at::native::resize_output(*given, sizes);
  given->unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return *given;
}

Template::Function Template::FunctionFor(const Numbers& numbers) {
  const auto parameters =
      Integers<c10::SmallVector<int64_t, 32>>(parameters_, numbers);
  const c10::IntArrayRef key = parameters;
  {
    const std::scoped_lock lock(mutex_);
    const auto found = functions_.find(key);
    if (found != functions_.end()) return found->second;
  }
  Function function = Instantiate(numbers);
  const std::scoped_lock lock(mutex_);
  if (functions_.size() == kMaxFunctions) {
    // Evicts a pseudo-random entry. `begin()` would be the newest one.
    size_t bucket = ParameterHash()(key) % functions_.bucket_count();
    while (functions_.bucket_size(bucket) == 0) {
      bucket = (bucket + 1) % functions_.bucket_count();
    }
    functions_.erase(functions_.find(functions_.begin(bucket)->first));
  }
  functions_.emplace(key.vec(), function);
  return function;
}

Template::Function Template::Instantiate(const Numbers& numbers) const {
  // What the definition points to. A deque never moves its elements.
  std::deque<c10::DimVector> lists;
  std::deque<std::string> texts;
  std::deque<std::vector<tarry_attribute>> attributes;

  const auto type_of = [&](const Type& type) {
    const auto& sizes = lists.emplace_back(Integers(type.sizes, numbers));
    return tarry_type{type.dtype, Count(sizes), sizes.data()};
  };
  const auto attribute_of = [&](const Attribute& attribute) {
    const auto& values =
        lists.emplace_back(Integers(attribute.numbers, numbers));
    tarry_attribute result = {.name = attribute.name.c_str(),
                              .kind = attribute.kind};
    if (attribute.kind == TARRY_ATTRIBUTE_TEXT) {
      result.text = texts.emplace_back(Format(attribute.text, values)).c_str();
    } else if (attribute.kind == TARRY_ATTRIBUTE_INTEGERS) {
      result.count = Count(values);
      result.integers = values.data();
    } else {
      result.scalar = numbers[attribute.numbers.front()];
    }
    return result;
  };
  const auto step_of = [&](const PrimitiveOp& op) {
    return tarry_step{
        .primitive = op.primitive.c_str(),
        .type = type_of(op.type),
        .operand_count = Count(op.operands),
        .operands = op.operands.data(),
        .attribute_count = Count(op.attributes),
        .attributes =
            attributes.emplace_back(c10::fmap(op.attributes, attribute_of))
                .data()};
  };

  const auto inputs =
      c10::fmap(inputs_, [&](const Input& i) { return type_of(i.type); });
  const auto scalars =
      c10::fmap(scalars_, [](const Scalar& s) { return s.dtype; });
  const auto steps = c10::fmap(ops_, step_of);
  const auto outputs =
      c10::fmap(outputs_, [](const Output& o) { return o.value; });
  const tarry_definition definition = {
      name_.c_str(),  Count(inputs),  inputs.data(),
      Count(scalars), scalars.data(), Count(steps),
      steps.data(),   Count(outputs), outputs.data()};
  tarry_function* function = nullptr;
  Check(tarry_function_create(&definition, &function));
  return {function, tarry_function_release};
}

}  // namespace tarry::pytorch

#include "runtime/format/manifest.h"

#include <climits>
#include <ranges>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/message.h"
#include "google/protobuf/unknown_field_set.h"
#include "runtime/format/dimensions.h"
#include "runtime/format/format1.h"
#include "runtime/format/shard_layout.h"
#include "runtime/format/validate.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

using ::google::protobuf::FieldDescriptor;
using ::google::protobuf::Message;

// As many as NumPy allows, and so a bound on recursion over dimensions.
constexpr int kMaxRank = 64;

absl::Status Require(bool holds, std::string_view otherwise) {
  if (holds) return absl::OkStatus();
  return InvalidArgument("its manifest is malformed: ", otherwise);
}

absl::Status Unknown(std::string_view part, int number,
                     std::string_view owner) {
  return InvalidArgument("it needs a newer tarry: this one does not know ",
                         part, " ", number, " of ", owner);
}

// Rejects unknown fields and enum values: they may change what a step computes.
absl::Status RequireKnown(const Message& message) {
  const auto& reflection = *message.GetReflection();
  if (const auto& unknown = reflection.GetUnknownFields(message);
      !unknown.empty()) {
    return Unknown("field", unknown.field(0).number(), message.GetTypeName());
  }
  std::vector<const FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const bool repeated = field->is_repeated();
    const int count = repeated ? reflection.FieldSize(message, field) : 1;
    for (int i = 0; i < count && field->message_type() != nullptr; ++i) {
      RETURN_IF_ERROR(RequireKnown(
          repeated ? reflection.GetRepeatedMessage(message, field, i)
                   : reflection.GetMessage(message, field)));
    }
    for (int i = 0; i < count && field->enum_type() != nullptr; ++i) {
      const int value = repeated
                            ? reflection.GetRepeatedEnumValue(message, field, i)
                            : reflection.GetEnumValue(message, field);
      if (field->enum_type()->FindValueByNumber(value) == nullptr) {
        return Unknown("case", value, field->enum_type()->full_name());
      }
    }
  }
  return absl::OkStatus();
}

absl::Status Parse(std::string_view bytes, Message& message) {
  RETURN_IF_ERROR(
      Require(bytes.size() <= INT_MAX && message.ParseFromString(bytes),
              "it is no protobuf"));
  return RequireKnown(message);
}

bool Has(const auto& list, int index) {
  return 0 <= index && index < list.size();
}

absl::Status CheckExecutable(const proto::Executable& executable, int scalars) {
  const proto::Target& target = executable.target();
  RETURN_IF_ERROR(Require(
      executable.programs_size() > 0 &&
          target.topology().devices_per_host() == executable.programs_size() &&
          target.topology().hosts() == 1 &&
          target.topology().host_index() == 0 &&
          executable.scalar_count() == scalars,
      "its executable is not a whole one for the devices of one process"));
  return Validate(executable, target);
}

absl::Status CheckPorts(const proto::Model& model,
                        const proto::Executable& executable) {
  const auto& parameters = executable.parameters();
  const auto& results = executable.results();
  absl::flat_hash_set<int> supplied;
  const auto supply = [&](int parameter) {
    return Require(
        Has(parameters, parameter) && supplied.insert(parameter).second,
        "a parameter does not exist, or has two values");
  };
  for (const proto::Port& input : model.inputs()) {
    RETURN_IF_ERROR(supply(input.index()));
  }
  for (const proto::Weight& weight : model.weights()) {
    RETURN_IF_ERROR(supply(weight.parameter()));
    RETURN_IF_ERROR(
        Require(parameters[weight.parameter()].SerializeAsString() ==
                    TensorOf(model, weight).SerializeAsString(),
                "a weight has another type in a bucket"));
    if (!weight.has_next()) continue;
    RETURN_IF_ERROR(Require(Has(results, weight.next()) &&
                                results[weight.next()].SerializeAsString() ==
                                    TensorOf(model, weight).SerializeAsString(),
                            "a weight's next value is not of its type"));
  }
  for (const proto::Port& output : model.outputs()) {
    RETURN_IF_ERROR(
        Require(Has(results, output.index()), "an output does not exist"));
  }
  return Require(std::ssize(supplied) == parameters.size(),
                 "a parameter has no value");
}

bool LiesWithin(const proto::Variable& variable, int64_t bytes) {
  if (variable.sizes_size() != variable.strides_size() ||
      variable.sizes_size() > kMaxRank || variable.offset() < 0 ||
      !DenseBytes(variable.dtype(), variable.sizes()).ok()) {
    return false;
  }
  int64_t last = variable.offset();
  for (int d = 0; d < variable.sizes_size(); ++d) {
    int64_t reach = 0;
    if (variable.sizes(d) == 0 || variable.strides(d) < 0 ||
        __builtin_mul_overflow(variable.sizes(d) - 1, variable.strides(d),
                               &reach) ||
        __builtin_add_overflow(last, reach, &last)) {
      return false;
    }
  }
  return last < bytes / BytesOf(variable.dtype());
}

absl::Status CheckVariables(const proto::Model& model) {
  absl::flat_hash_set<std::string_view> names;
  for (const proto::Variable& variable : model.variables()) {
    RETURN_IF_ERROR(Require(
        names.insert(variable.name()).second &&
            Has(model.weights(), variable.weight()) &&
            LiesWithin(variable,
                       WeightBytes(model, model.weights(variable.weight()))),
        absl::StrCat("'", variable.name(),
                     "' is named twice, or lies outside its weight")));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<proto::Model> ParseManifest(std::string_view bytes,
                                           uint32_t version) {
  proto::Model model;
  if (version == 1) {
    proto::format1::Model old;
    RETURN_IF_ERROR(Parse(bytes, old));
    model = Upgrade(old);
  } else {
    RETURN_IF_ERROR(Parse(bytes, model));
  }
  // The buckets are compared with the last executable, so that is checked
  // first.
  const auto executables = ExecutablesOf(model);
  for (const proto::Executable* executable : std::views::reverse(executables)) {
    RETURN_IF_ERROR(CheckExecutable(*executable, model.scalars_size()));
    RETURN_IF_ERROR(CheckPorts(model, *executable));
  }
  RETURN_IF_ERROR(
      WithPrefix(CheckDimensions(model), "its manifest is malformed: "));
  RETURN_IF_ERROR(CheckVariables(model));
  return model;
}

std::vector<const proto::Executable*> ExecutablesOf(const proto::Model& model) {
  std::vector<const proto::Executable*> executables;
  for (const proto::Bucket& bucket : model.buckets())
    executables.push_back(&bucket.executable());
  executables.push_back(&model.executable());
  return executables;
}

int64_t WeightBytes(const proto::Model& model, const proto::Weight& weight) {
  const proto::Tensor& tensor = TensorOf(model, weight);
  return *DenseBytes(tensor.dtype(), tensor.sizes());
}

}  // namespace tarry::runtime

#include "tests/simgpu/stand_ins/cudnn_descriptor.h"

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "tests/simgpu/api.h"

namespace tarry::simgpu {
namespace {

enum Use : uint8_t { kRequired, kOptional, kReadOnly };

struct Rule {
  cudnnBackendDescriptorType_t owner;
  Descriptor::Name name;
  cudnnBackendAttributeType_t type;
  Use use;
  int64_t most_values;
  // For an attribute that holds descriptors: their type, or kAnyOperation.
  int child = 0;
};

constexpr int kAnyOperation = -1;
constexpr int64_t kMany = 250;

#define KIND(name) CUDNN_BACKEND_##name##_DESCRIPTOR
#define VALUES(owner, name, type, use, most) \
  {KIND(owner), CUDNN_ATTR_##name, CUDNN_TYPE_##type, use, most}
#define CHILDREN(owner, name, child, use, most)                              \
  {KIND(owner), CUDNN_ATTR_##name, CUDNN_TYPE_BACKEND_DESCRIPTOR, use, most, \
   child}
// These two are for an attribute that is named after its descriptor.
#define VALUE(owner, name, type, use) \
  VALUES(owner, owner##_##name, type, use, 1)
#define CHILD(owner, name, child, use) \
  CHILDREN(owner, owner##_##name, KIND(child), use, 1)
#define CONVOLUTION_RULES(owner, prefix, x, w, y)                           \
  VALUES(owner, prefix##_ALPHA, FLOAT, kRequired, 1),                       \
      VALUES(owner, prefix##_BETA, FLOAT, kRequired, 1),                    \
      CHILDREN(owner, prefix##_CONV_DESC, KIND(CONVOLUTION), kRequired, 1), \
      CHILDREN(owner, prefix##_##x, KIND(TENSOR), kRequired, 1),            \
      CHILDREN(owner, prefix##_##w, KIND(TENSOR), kRequired, 1),            \
      CHILDREN(owner, prefix##_##y, KIND(TENSOR), kRequired, 1)

constexpr Rule kRules[] = {
    VALUE(TENSOR, UNIQUE_ID, INT64, kRequired),
    VALUE(TENSOR, DATA_TYPE, DATA_TYPE, kRequired),
    VALUE(TENSOR, BYTE_ALIGNMENT, INT64, kRequired),
    VALUES(TENSOR, TENSOR_DIMENSIONS, INT64, kRequired, CUDNN_DIM_MAX),
    VALUES(TENSOR, TENSOR_STRIDES, INT64, kRequired, CUDNN_DIM_MAX),
    VALUE(TENSOR, IS_VIRTUAL, BOOLEAN, kOptional),
    VALUE(TENSOR, IS_BY_VALUE, BOOLEAN, kOptional),

    VALUE(CONVOLUTION, COMP_TYPE, DATA_TYPE, kRequired),
    VALUE(CONVOLUTION, CONV_MODE, CONVOLUTION_MODE, kRequired),
    VALUE(CONVOLUTION, SPATIAL_DIMS, INT64, kRequired),
    VALUES(CONVOLUTION, CONVOLUTION_PRE_PADDINGS, INT64, kRequired, 3),
    VALUES(CONVOLUTION, CONVOLUTION_POST_PADDINGS, INT64, kRequired, 3),
    VALUES(CONVOLUTION, CONVOLUTION_DILATIONS, INT64, kRequired, 3),
    VALUES(CONVOLUTION, CONVOLUTION_FILTER_STRIDES, INT64, kRequired, 3),
    CONVOLUTION_RULES(OPERATION_CONVOLUTION_FORWARD,
                      OPERATION_CONVOLUTION_FORWARD, X, W, Y),
    CONVOLUTION_RULES(OPERATION_CONVOLUTION_BACKWARD_DATA,
                      OPERATION_CONVOLUTION_BWD_DATA, DX, W, DY),
    CONVOLUTION_RULES(OPERATION_CONVOLUTION_BACKWARD_FILTER,
                      OPERATION_CONVOLUTION_BWD_FILTER, X, DW, DY),

    VALUE(MATMUL, COMP_TYPE, DATA_TYPE, kRequired),
    CHILD(OPERATION_MATMUL, DESC, MATMUL, kRequired),
    CHILD(OPERATION_MATMUL, ADESC, TENSOR, kRequired),
    CHILD(OPERATION_MATMUL, BDESC, TENSOR, kRequired),
    CHILD(OPERATION_MATMUL, CDESC, TENSOR, kRequired),

    VALUE(POINTWISE, MODE, POINTWISE_MODE, kRequired),
    VALUE(POINTWISE, MATH_PREC, DATA_TYPE, kRequired),
    VALUE(POINTWISE, AXIS, INT64, kOptional),
    CHILD(OPERATION_POINTWISE, PW_DESCRIPTOR, POINTWISE, kRequired),
    CHILD(OPERATION_POINTWISE, XDESC, TENSOR, kRequired),
    CHILD(OPERATION_POINTWISE, BDESC, TENSOR, kOptional),
    CHILD(OPERATION_POINTWISE, TDESC, TENSOR, kOptional),
    CHILD(OPERATION_POINTWISE, YDESC, TENSOR, kRequired),

    VALUE(REDUCTION, OPERATOR, REDUCTION_OPERATOR_TYPE, kRequired),
    VALUE(REDUCTION, COMP_TYPE, DATA_TYPE, kRequired),
    CHILD(OPERATION_REDUCTION, DESC, REDUCTION, kRequired),
    CHILD(OPERATION_REDUCTION, XDESC, TENSOR, kRequired),
    CHILD(OPERATION_REDUCTION, YDESC, TENSOR, kRequired),

    CHILD(OPERATION_RESHAPE, XDESC, TENSOR, kRequired),
    CHILD(OPERATION_RESHAPE, YDESC, TENSOR, kRequired),

    VALUE(OPERATIONGRAPH, HANDLE, HANDLE, kRequired),
    CHILDREN(OPERATIONGRAPH, OPERATIONGRAPH_OPS, kAnyOperation, kRequired,
             kMany),

    CHILD(ENGINEHEUR, OPERATION_GRAPH, OPERATIONGRAPH, kRequired),
    VALUE(ENGINEHEUR, MODE, HEUR_MODE, kRequired),
    CHILD(ENGINEHEUR, RESULTS, ENGINECFG, kReadOnly),
    // Only heuristics make these here.
    CHILD(ENGINECFG, ENGINE, ENGINE, kReadOnly),
    CHILD(ENGINECFG, KNOB_CHOICES, KNOB_CHOICE, kReadOnly),
    VALUE(ENGINE, GLOBAL_INDEX, INT64, kReadOnly),
    VALUE(ENGINE, NUMERICAL_NOTE, NUMERICAL_NOTE, kReadOnly),
    VALUE(ENGINE, BEHAVIOR_NOTE, BEHAVIOR_NOTE, kReadOnly),
    VALUE(KNOB_CHOICE, KNOB_TYPE, KNOB_TYPE, kReadOnly),
    VALUE(KNOB_CHOICE, KNOB_VALUE, INT64, kReadOnly),

    VALUE(EXECUTION_PLAN, HANDLE, HANDLE, kRequired),
    CHILD(EXECUTION_PLAN, ENGINE_CONFIG, ENGINECFG, kRequired),
    VALUE(EXECUTION_PLAN, WORKSPACE_SIZE, INT64, kReadOnly),

    VALUES(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, INT64, kRequired, kMany),
    VALUES(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VOID_PTR, kRequired,
           kMany),
    VALUE(VARIANT_PACK, WORKSPACE, VOID_PTR, kRequired),
};

const Rule* FindRule(cudnnBackendDescriptorType_t owner, Descriptor::Name name,
                     cudnnBackendAttributeType_t type) {
  const Rule* rule = std::ranges::find(kRules, name, &Rule::name);
  const bool fits =
      rule != std::end(kRules) && rule->owner == owner && rule->type == type;
  return fits ? rule : nullptr;
}

size_t BytesOf(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN) return sizeof(bool);
  const bool is_wide = type == CUDNN_TYPE_INT64 ||
                       type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  return is_wide ? sizeof(int64_t) : sizeof(int32_t);
}

}  // namespace

cudnnStatus_t Descriptor::Set(Name name, cudnnBackendAttributeType_t value_type,
                              int64_t count, const void* values) {
  if (is_finalized) {
    return Reject(CUDNN_STATUS_NOT_INITIALIZED, "it is already finalised");
  }
  const Rule* rule = FindRule(type, name, value_type);
  if (!rule || rule->use == kReadOnly || !values || count < 1 ||
      count > rule->most_values) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "a bad attribute, type or count");
  }
  if (value_type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const auto* next = static_cast<const std::byte*>(values);
    for (int64_t& number : numbers[name] = std::vector<int64_t>(count)) {
      std::memcpy(&number, next, BytesOf(value_type));
      next += BytesOf(value_type);
    }
    return CUDNN_STATUS_SUCCESS;
  }
  std::vector<Descriptor> copies;
  for (Handle handle : std::span(static_cast<const Handle*>(values), count)) {
    const auto child = Table<Descriptor>().Find(handle);
    if (!child || !child->is_finalized ||
        (rule->child != kAnyOperation && rule->child != child->type)) {
      return Reject(CUDNN_STATUS_BAD_PARAM,
                    "a descriptor is unknown, unfinished or of another type");
    }
    copies.push_back(*child);
  }
  children[name] = std::move(copies);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t Descriptor::Get(Name name, cudnnBackendAttributeType_t value_type,
                              int64_t requested, int64_t* count,
                              void* values) const {
  if (!is_finalized) {
    return Reject(CUDNN_STATUS_NOT_INITIALIZED, "it is not finalised");
  }
  if (!FindRule(type, name, value_type) || requested < 0 ||
      (requested > 0 && !values) ||
      !(numbers.contains(name) || children.contains(name))) {
    return Reject(CUDNN_STATUS_BAD_PARAM, "a bad attribute, type or count");
  }
  const int64_t held = numbers.contains(name) ? std::ssize(numbers.at(name))
                                              : std::ssize(children.at(name));
  if (count) *count = requested == 0 ? held : std::min(requested, held);
  for (int64_t i = 0; i < std::min(requested, held); ++i) {
    if (numbers.contains(name)) {
      std::memcpy(static_cast<std::byte*>(values) + i * BytesOf(value_type),
                  &numbers.at(name)[i], BytesOf(value_type));
      continue;
    }
    const auto copy = Table<Descriptor>().Find(static_cast<Handle*>(values)[i]);
    if (!copy || copy->type != children.at(name)[i].type) {
      return Reject(CUDNN_STATUS_BAD_PARAM,
                    "the caller must create a descriptor for each value");
    }
    *copy = children.at(name)[i];
  }
  return CUDNN_STATUS_SUCCESS;
}

bool Descriptor::HasRequiredAttributes() const {
  return std::ranges::all_of(kRules, [&](const Rule& rule) {
    return rule.owner != type || rule.use != kRequired ||
           numbers.contains(rule.name) || children.contains(rule.name);
  });
}

}  // namespace tarry::simgpu

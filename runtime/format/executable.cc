#include "runtime/format/executable.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "support/math.h"

namespace tarry {

DeviceMesh MeshOf(const proto::Target& target) {
  return {{target.topology().hosts(), target.topology().devices_per_host()}};
}

Range LocalDevices(const proto::Target& target) {
  const int64_t count = target.topology().devices_per_host();
  return {target.topology().host_index() * count, count};
}

std::vector<DType> LibraryTypes(const proto::Hardware& hardware,
                                std::string_view family) {
  std::vector<DType> dtypes;
  for (const proto::Hardware::Library& library : hardware.libraries()) {
    if (library.family() != family) continue;
    for (const int dtype : library.dtypes())
      dtypes.push_back(static_cast<DType>(dtype));
  }
  return dtypes;
}

void AddLibrary(proto::Hardware& hardware, std::string_view family,
                std::string_view name, std::span<const DType> dtypes) {
  proto::Hardware::Library& library = *hardware.add_libraries();
  library.set_family(family);
  library.set_name(name);
  library.mutable_dtypes()->Add(dtypes.begin(), dtypes.end());
}

proto::Split ToProto(Split split) {
  proto::Split message;
  message.set_dim(split.dim);
  message.set_unit(split.unit);
  return message;
}

proto::Tensor ToTensor(DType dtype, std::span<const int64_t> sizes,
                       const Sharding& sharding) {
  proto::Tensor tensor;
  tensor.set_dtype(dtype);
  tensor.mutable_sizes()->Add(sizes.begin(), sizes.end());
  if (sharding.replicated()) return tensor;
  for (const Split split : sharding.splits)
    *tensor.add_splits() = ToProto(split);
  return tensor;
}

Sharding ShardingOf(const proto::Tensor& tensor) {
  Sharding sharding;
  for (const MeshAxis axis : kMeshAxes) {
    if (axis < tensor.splits_size())
      sharding.splits[axis] = FromProto(tensor.splits(axis));
  }
  return sharding;
}

proto::Operand StridedOperand(DType dtype, std::span<const int64_t> sizes,
                              std::span<const int64_t> strides) {
  proto::Operand operand;
  operand.set_dtype(dtype);
  operand.mutable_sizes()->Add(sizes.begin(), sizes.end());
  operand.mutable_strides()->Add(strides.begin(), strides.end());
  return operand;
}

proto::Operand DenseOperand(DType dtype, std::span<const int64_t> sizes,
                            const proto::Address& address) {
  // Unsigned, since the sizes of a damaged file may overflow.
  const auto strides = DenseStrides<absl::InlinedVector<uint64_t, 6>>(sizes);
  proto::Operand operand = StridedOperand(dtype, sizes, {});
  operand.mutable_strides()->Add(strides.begin(), strides.end());
  *operand.mutable_address() = address;
  return operand;
}

std::string DescribeType(const proto::Operand& operand) {
  const auto& strides = operand.strides();
  const bool transposed =
      strides.size() >= 2 && strides.end()[-2] == 1 && strides.end()[-1] > 1;
  return absl::StrCat(NameOf(operand.dtype()), "[",
                      absl::StrJoin(operand.sizes(), ", "), "]",
                      transposed ? "T" : "");
}

std::string ToString(const proto::Address& address) {
  const std::string space =
      absl::AsciiStrToLower(proto::Address::Space_Name(address.space()));
  if (address.space() != proto::Address::PARAMETER &&
      address.space() != proto::Address::DERIVED &&
      address.space() != proto::Address::RESULT) {
    return absl::StrCat(space, "+", address.offset());
  }
  std::string text = absl::StrCat(space, " ", address.index());
  if (address.offset() != 0) absl::StrAppend(&text, "+", address.offset());
  return text;
}

std::span<const int64_t> ParameterOf(const proto::Step& call,
                                     std::string_view name) {
  const auto& all = call.call().parameters();
  const auto found =
      std::ranges::find(all, name, &proto::Call::Parameter::name);
  return found == all.end() ? std::span<const int64_t>() : found->values();
}

bool HasFlag(const proto::Step& call, std::string_view name) {
  const std::span<const int64_t> values = ParameterOf(call, name);
  return !values.empty() && values[0] != 0;
}

void SetParameter(proto::Step& call, std::string_view name,
                  std::span<const int64_t> values) {
  proto::Call::Parameter& parameter = *call.mutable_call()->add_parameters();
  parameter.set_name(name);
  parameter.mutable_values()->Add(values.begin(), values.end());
}

std::string_view KindOf(const proto::Step& step) {
  constexpr std::string_view kCollectives[] = {"all-reduce", "reduce-scatter",
                                               "all-gather", "all-to-all"};
  if (step.has_collective()) return kCollectives[step.collective().kind()];
  if (step.has_call()) return step.call().routine();
  return step.has_copy() ? "copy" : "kernel";
}

absl::InlinedVector<const proto::Address*, 8> AddressesOf(
    const proto::Step& step) {
  if (step.has_copy()) return {&step.copy().from(), &step.copy().to()};
  absl::InlinedVector<const proto::Address*, 8> addresses;
  for (const auto& buffer : step.launch().buffers())
    addresses.push_back(&buffer);
  for (const auto& operand : step.operands())
    addresses.push_back(&operand.address());
  for (const auto& result : step.results())
    addresses.push_back(&result.address());
  return addresses;
}

}  // namespace tarry

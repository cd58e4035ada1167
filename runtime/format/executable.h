// Reads and writes the messages of executable.proto.

#ifndef TARRY_RUNTIME_FORMAT_EXECUTABLE_H_
#define TARRY_RUNTIME_FORMAT_EXECUTABLE_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "runtime/format/executable.pb.h"
#include "support/dtype.h"
#include "support/sharding.h"

namespace tarry {

// The contents of the FAULT space. If the check failed on another device,
// `failed` is set but `check` is -1.
struct FaultRecord {
  int64_t failed = 0;
  int64_t check = -1;
  int64_t value = -1;
};

DeviceMesh MeshOf(const proto::Target& target);

// The numbers in the mesh of this process's devices.
Range LocalDevices(const proto::Target& target);

// The types that the library of a family of routines takes.
std::vector<DType> LibraryTypes(const proto::Hardware& hardware,
                                std::string_view family);
void AddLibrary(proto::Hardware& hardware, std::string_view family,
                std::string_view name, std::span<const DType> dtypes);

inline Split FromProto(const proto::Split& split) {
  return {split.dim(), split.unit()};
}
proto::Split ToProto(Split split);

proto::Tensor ToTensor(DType dtype, std::span<const int64_t> sizes,
                       const Sharding& sharding = {});
Sharding ShardingOf(const proto::Tensor& tensor);

proto::Operand StridedOperand(DType dtype, std::span<const int64_t> sizes,
                              std::span<const int64_t> strides);
// A dense row-major operand.
proto::Operand DenseOperand(DType dtype, std::span<const int64_t> sizes,
                            const proto::Address& address = {});

// Such as "f32[8, 64]", and then "T" if the columns are contiguous.
std::string DescribeType(const proto::Operand& operand);

// Such as "parameter 2" or "arena+4096".
std::string ToString(const proto::Address& address);

// The parameters of a call. One that is missing has no values.
std::span<const int64_t> ParameterOf(const proto::Step& call,
                                     std::string_view name);
bool HasFlag(const proto::Step& call, std::string_view name);
void SetParameter(proto::Step& call, std::string_view name,
                  std::span<const int64_t> values);
inline void SetFlag(proto::Step& call, std::string_view name, bool on) {
  if (on) SetParameter(call, name, {{1}});
}

// What a step runs: such as "kernel", "matmul" or "all-reduce".
std::string_view KindOf(const proto::Step& step);

// The memory that a step uses: a launch's buffers, or else the operands and
// then the results.
absl::InlinedVector<const proto::Address*, 8> AddressesOf(
    const proto::Step& step);

}  // namespace tarry

#endif  // TARRY_RUNTIME_FORMAT_EXECUTABLE_H_

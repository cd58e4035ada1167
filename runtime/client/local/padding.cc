// Gives arrays the padding that an executable expects, or none.

#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "runtime/client/local/local_client.h"
#include "runtime/device/interop.h"
#include "runtime/execute/repadding.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

bool FitsIn(const ArrayType& type, const proto::Tensor& padded) {
  return type.dtype == padded.dtype() &&
         absl::c_equal(type.sizes, padded.sizes(),
                       [](int64_t size, int64_t bound) {
                         return size == bound || (0 < size && size < bound);
                       });
}

}  // namespace

absl::Status LocalClient::RepadArguments(
    const LoadedExecutable& loaded, bool may_pad,
    std::span<std::shared_ptr<Array>> arguments) {
  const auto& parameters = loaded.executable.parameters();
  // `PlaceArguments` reports the arguments that do not suit.
  if (std::ssize(arguments) != parameters.size()) return absl::OkStatus();
  for (int i = 0; i < parameters.size(); ++i) {
    ShardedArray& argument = Sharded(arguments[i]);
    const proto::Tensor& parameter = parameters[i];
    if (absl::c_equal(argument.padded_sizes(), parameter.sizes()) ||
        !(may_pad ? FitsIn(argument.type(), parameter)
                  : argument.type() == ArrayType::Of(parameter)) ||
        !argument.sharding().value_or(Sharding()).replicated()) {
      continue;
    }
    ASSIGN_OR_RETURN(std::shared_ptr<ShardedArray> copy,
                     Repadded(argument, ArrayType::Of(parameter).sizes));
    // A padded array keeps its new layout, unless something counts on the old
    // one. A dense one stays dense, since a head start may be reading it.
    if (!argument.is_padded() || !ShardingOf(parameter).replicated() ||
        absl::c_count(arguments, arguments[i]) > 1) {
      arguments[i] = std::move(copy);
      continue;
    }
    argument.TakeShardsOf(*copy);
  }
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<ShardedArray>> LocalClient::Repadded(
    const ShardedArray& array, const ArrayType::Sizes& padded_sizes) {
  const auto& [dtype, sizes] = array.type();
  if (!array.sharding()) {
    const PaddedLayout layout(dtype, sizes, padded_sizes);
    Buffer host = first_device().LendHostMemory(layout.padded_bytes());
    if (!host) {
      ASSIGN_OR_RETURN(host, host_->Allocate(layout.padded_bytes()));
    }
    Interop on_host;
    RETURN_IF_ERROR(layout.Pad(array.upload().get(), host.get(), on_host));
    auto copy = std::make_shared<ShardedArray>(array.type(), std::move(host));
    copy->SetPaddedSizes(padded_sizes);
    return copy;
  }
  auto copy = std::make_shared<ShardedArray>(array.type());
  copy->SetPaddedSizes(padded_sizes);
  Place(*copy, Sharding(), /*first_device_only=*/true);
  copy->shard(0)->repadding = std::make_shared<Repadding>(
      array.shard(0), PaddedLayout(dtype, sizes, array.padded_sizes()),
      PaddedLayout(dtype, sizes, padded_sizes));
  return copy;
}

void LocalClient::Unpad(ShardedArray& array) {
  if (!array.is_padded()) return;
  // Only an upload can fail, and no upload is padded.
  array.TakeShardsOf(**Repadded(array, array.type().sizes));
}

absl::Status LocalClient::CheckResultTypes(
    const LoadedExecutable& loaded, std::span<const ArrayType> types) const {
  const auto suits = [](const ArrayType& type, const proto::Tensor& result) {
    return FitsIn(type, result) &&
           (type == ArrayType::Of(result) || ShardingOf(result).replicated());
  };
  if (mesh() == nullptr &&
      absl::c_equal(types, loaded.executable.results(), suits))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "padded results must fit their bounds, and be whole in one process");
}

}  // namespace tarry::runtime

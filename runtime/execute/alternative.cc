#include "runtime/execute/alternative.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "runtime/format/executable.h"
#include "support/status.h"

namespace tarry::runtime {

absl::StatusOr<Alternative> Alternative::Of(const proto::Step& call) {
  Alternative alternative;
  const auto addresses = AddressesOf(call);
  for (const proto::Launch& launch : call.call().alternative()) {
    Part& part = alternative.parts_.emplace_back(Part{&launch});
    for (const proto::Address& buffer : launch.buffers()) {
      const auto found =
          std::ranges::find_if(addresses, [&](const proto::Address* address) {
            return address->space() == buffer.space() &&
                   address->index() == buffer.index() &&
                   address->offset() == buffer.offset();
          });
      if (found == addresses.end())
        return MalformedCall(call, "an alternative that keeps to its operands");
      part.pointers.push_back(static_cast<int>(found - addresses.begin()));
    }
  }
  return alternative;
}

std::string Alternative::key() const {
  std::string key;
  for (const Part& part : parts_)
    absl::StrAppend(&key, ";", absl::StrJoin(part.pointers, ","));
  return key;
}

absl::StatusOr<Thunk> Alternative::Prepare(const proto::Executable& executable,
                                           Device& device) const {
  std::vector<std::pair<Thunk, std::vector<int>>> launches;
  for (const Part& part : parts_) {
    proto::Launch launch = *part.launch;
    launch.clear_fewest_threads();  // It is timed in one shape.
    ASSIGN_OR_RETURN(
        Thunk thunk,
        device.PrepareLaunch(launch, executable.kernels(launch.kernel())));
    launches.emplace_back(std::move(thunk), part.pointers);
  }
  return Thunk{[launches = std::move(launches)](Pointers pointers,
                                                std::byte* workspace) {
    for (const auto& [thunk, indices] : launches) {
      absl::InlinedVector<std::byte*, 16> own;
      for (const int index : indices) own.push_back(pointers[index]);
      RETURN_IF_ERROR(thunk.run(own, workspace));
    }
    return absl::OkStatus();
  }};
}

}  // namespace tarry::runtime

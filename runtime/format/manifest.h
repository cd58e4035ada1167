// Parses and validates the manifest of a .tarry file.

#ifndef TARRY_RUNTIME_FORMAT_MANIFEST_H_
#define TARRY_RUNTIME_FORMAT_MANIFEST_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/format/model.pb.h"

namespace tarry::runtime {

// Gives the current form, whatever the format's `version`. Refuses a field or
// an enum case that this build does not know, and parts that do not fit
// together. The weights' offsets and checksums are left to file.h.
absl::StatusOr<proto::Model> ParseManifest(std::string_view bytes,
                                           uint32_t version);

inline const proto::Tensor& TensorOf(const proto::Model& model,
                                     const proto::Weight& weight) {
  return model.executable().parameters(weight.parameter());
}

// Those of the buckets, and then the one for the greatest sizes.
std::vector<const proto::Executable*> ExecutablesOf(const proto::Model& model);

// The size of a weight. `model` must have passed `ParseManifest`.
int64_t WeightBytes(const proto::Model& model, const proto::Weight& weight);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_FORMAT_MANIFEST_H_

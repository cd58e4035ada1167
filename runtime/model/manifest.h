// What a file says of its model, and whether that can be relied on.

#ifndef TARRY_RUNTIME_MODEL_MANIFEST_H_
#define TARRY_RUNTIME_MODEL_MANIFEST_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/model/model.pb.h"

namespace tarry::runtime {

// Refuses a field or an enum case that this build does not know, and parts that
// do not fit together. The weights' offsets and checksums are left to file.h.
absl::StatusOr<proto::Model> ParseManifest(std::string_view bytes);

inline const proto::Tensor& TensorOf(const proto::Model& model,
                                     const proto::Weight& weight) {
  return model.executable().parameters(weight.parameter());
}

// Of a weight of a manifest that has been parsed.
int64_t BytesOf(const proto::Model& model, const proto::Weight& weight);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_MODEL_MANIFEST_H_

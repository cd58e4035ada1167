// The container of a .tarry file: a header, the weights, and the manifest.

#ifndef TARRY_RUNTIME_FORMAT_FILE_H_
#define TARRY_RUNTIME_FORMAT_FILE_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/format/model.pb.h"

namespace tarry::runtime {

using Bytes = std::shared_ptr<const std::byte>;

inline constexpr uint32_t kFormatVersion = 2;

// Little-endian, like all else. Every version starts with the first two fields.
struct FileHeader {
  char magic[8] = {'\x89', 'T', 'A', 'R', 'R', 'Y', '\r', '\n'};
  uint32_t version = kFormatVersion;
  uint32_t manifest_checksum = 0;
  uint64_t manifest_offset = 0;
  uint64_t manifest_bytes = 0;
  char zeros[28] = {};
  uint32_t checksum = 0;  // Of the fields above.
};

// Checks every byte of a file, and returns its manifest.
absl::StatusOr<proto::Model> ParseModel(std::string_view file);

struct MappedModel {
  proto::Model manifest;
  Bytes file;
};

// Maps and parses a file. An error names it.
absl::StatusOr<MappedModel> ReadModel(const std::string& path);

// Fills in the weights' offsets and checksums, asking for one weight's bytes at
// a time. After a failure or a crash, `path` is as it was.
absl::Status WriteModel(
    proto::Model manifest,
    absl::FunctionRef<absl::StatusOr<Bytes>(int weight)> bytes_of,
    const std::string& path);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_FORMAT_FILE_H_

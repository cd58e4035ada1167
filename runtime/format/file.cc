#include "runtime/format/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>
#include <system_error>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "runtime/format/manifest.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::runtime {
namespace {

// Each weight is aligned, so that it can be used in place when mapped.
constexpr int64_t kAlignment = 64;
static_assert(sizeof(FileHeader) == kAlignment);

absl::Status SystemError() {
  return InvalidArgument(std::generic_category().message(errno));
}

std::string_view View(const void* data, size_t size) {
  return {static_cast<const char*>(data), size};
}

uint32_t Checksum(std::string_view bytes, uint32_t so_far = 0) {
  return static_cast<uint32_t>(
      absl::ExtendCrc32c(absl::crc32c_t(so_far), bytes));
}

uint32_t Checksum(const FileHeader& header) {
  return Checksum(View(&header, offsetof(FileHeader, checksum)));
}

// `start` begins with the header, unless the file is too short to hold one.
absl::StatusOr<FileHeader> ParseHeader(std::string_view start,
                                       size_t file_bytes) {
  FileHeader header;
  const std::string_view magic = View(header.magic, sizeof(header.magic));
  if (start.empty()) return InvalidArgument("it is empty");
  if (!magic.starts_with(start.substr(0, magic.size()))) {
    return InvalidArgument("it is not a .tarry file, or its start is damaged");
  }
  if (start.size() < sizeof(header)) return InvalidArgument("it is truncated");
  std::memcpy(&header, start.data(), sizeof(header));
  if (header.version > kFormatVersion) {
    return InvalidArgument(
        "it needs a newer tarry, or is damaged: its format is version ",
        header.version, ", and this tarry reads up to version ",
        kFormatVersion);
  }
  if (header.checksum != Checksum(header) || header.version == 0 ||
      std::ranges::count(header.zeros, 0) != sizeof(header.zeros)) {
    return InvalidArgument(
        "it is damaged: its header does not match its checksum");
  }
  const uint64_t size = header.manifest_offset + header.manifest_bytes;
  if (size > file_bytes || size < header.manifest_offset) {
    return InvalidArgument("it is truncated: it has ", file_bytes, " of its ",
                           size, " bytes");
  }
  if (size < file_bytes) {
    return InvalidArgument("it is damaged: it has ", file_bytes, " bytes, not ",
                           size);
  }
  return header;
}

// Weights must be contiguous, so that a checksum covers every byte of the file.
absl::Status CheckWeights(const proto::Model& model, std::string_view front) {
  const auto misplaced = [] {
    return InvalidArgument(
        "its manifest is malformed: the weights do not fit the file");
  };
  int64_t offset = sizeof(FileHeader);
  for (const proto::Weight& weight : model.weights()) {
    const int64_t bytes = WeightBytes(model, weight);
    if (weight.offset() != offset || bytes > std::ssize(front) - offset) {
      return misplaced();
    }
    const int64_t padded = RoundUp(bytes, kAlignment);
    if (Checksum(front.substr(offset, padded)) != weight.checksum()) {
      return InvalidArgument("it is damaged: the weight at byte ", offset,
                             " does not match its checksum");
    }
    offset += padded;
  }
  return offset == std::ssize(front) ? absl::OkStatus() : misplaced();
}

absl::StatusOr<MappedModel> Map(const std::string& path) {
  // Opening a named pipe would otherwise wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return SystemError();
  const absl::Cleanup closer = [&] { close(descriptor); };
  struct stat about = {};
  if (fstat(descriptor, &about) != 0) return SystemError();
  if (!S_ISREG(about.st_mode))
    return InvalidArgument("it is not a regular file");
  const size_t size = about.st_size;
  // Check the header first: mapping reads the whole file, which may be huge.
  char header[sizeof(FileHeader)];
  const ssize_t got = pread(descriptor, header, sizeof(header), 0);
  if (got < 0) return SystemError();
  RETURN_IF_ERROR(ParseHeader(View(header, got), size).status());
  void* const start =
      mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, descriptor, 0);
  if (start == MAP_FAILED) return SystemError();
  MappedModel model;
  model.file = Bytes(static_cast<std::byte*>(start),
                     [size](std::byte* mapped) { munmap(mapped, size); });
  ASSIGN_OR_RETURN(model.manifest, ParseModel(View(model.file.get(), size)));
  return model;
}

absl::Status WriteAt(int descriptor, int64_t offset, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t done = pwrite(descriptor, bytes.data(), bytes.size(), offset);
    if (done < 0 && errno == EINTR) continue;
    if (done < 0) return SystemError();
    bytes.remove_prefix(done);
    offset += done;
  }
  return absl::OkStatus();
}

absl::Status WriteParts(
    int descriptor, proto::Model& model,
    absl::FunctionRef<absl::StatusOr<Bytes>(int)> bytes_of) {
  // A file that could not be read back is not worth writing.
  RETURN_IF_ERROR(
      ParseManifest(model.SerializeAsString(), kFormatVersion).status());
  int64_t offset = sizeof(FileHeader);
  for (int i = 0; i < model.weights_size(); ++i) {
    proto::Weight& weight = *model.mutable_weights(i);
    ASSIGN_OR_RETURN(const Bytes data, bytes_of(i));
    const std::string_view bytes = View(data.get(), WeightBytes(model, weight));
    const std::string padding(-bytes.size() % kAlignment, '\0');
    weight.set_offset(offset);
    weight.set_checksum(Checksum(padding, Checksum(bytes)));
    for (const std::string_view part : {bytes, std::string_view(padding)}) {
      RETURN_IF_ERROR(WriteAt(descriptor, offset, part));
      offset += std::ssize(part);
    }
  }
  const std::string manifest = model.SerializeAsString();
  FileHeader header{.manifest_checksum = Checksum(manifest),
                    .manifest_offset = static_cast<uint64_t>(offset),
                    .manifest_bytes = manifest.size()};
  header.checksum = Checksum(header);
  RETURN_IF_ERROR(WriteAt(descriptor, offset, manifest));
  return WriteAt(descriptor, 0, View(&header, sizeof(header)));
}

// Replaces `path` atomically, with a temporary file that `write` fills.
absl::Status Replace(const std::string& path,
                     absl::FunctionRef<absl::Status(int descriptor)> write) {
  std::error_code error;
  const std::filesystem::path target =
      std::filesystem::weakly_canonical(path, error);
  if (error) return InvalidArgument(error.message());
  struct stat old = {};
  const bool exists = stat(target.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    return InvalidArgument("it is not a regular file");
  }
  const std::filesystem::path draft =
      target.parent_path() /
      absl::StrCat(".tarry-", absl::Hex(std::random_device()()), ".tmp");
  const int descriptor =
      open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return SystemError();
  const absl::Cleanup closer = [&] { close(descriptor); };
  absl::Cleanup remover = [&] { unlink(draft.c_str()); };
  // Not every file system has modes.
  if (exists) fchmod(descriptor, old.st_mode & 0777);
  RETURN_IF_ERROR(write(descriptor));
  if (fsync(descriptor) != 0 || rename(draft.c_str(), target.c_str()) != 0) {
    return SystemError();
  }
  std::move(remover).Cancel();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<proto::Model> ParseModel(std::string_view file) {
  ASSIGN_OR_RETURN(const FileHeader header, ParseHeader(file, file.size()));
  const std::string_view manifest = file.substr(header.manifest_offset);
  if (Checksum(manifest) != header.manifest_checksum) {
    return InvalidArgument(
        "it is damaged: its manifest does not match its checksum");
  }
  ASSIGN_OR_RETURN(proto::Model model, ParseManifest(manifest, header.version));
  RETURN_IF_ERROR(CheckWeights(model, file.substr(0, header.manifest_offset)));
  return model;
}

absl::StatusOr<MappedModel> ReadModel(const std::string& path) {
  absl::StatusOr<MappedModel> model = Map(path);
  RETURN_IF_ERROR(WithPrefix(model.status(), "cannot read '", path, "': "));
  return model;
}

absl::Status WriteModel(
    proto::Model manifest,
    absl::FunctionRef<absl::StatusOr<Bytes>(int weight)> bytes_of,
    const std::string& path) {
  const absl::Status written = Replace(path, [&](int descriptor) {
    return WriteParts(descriptor, manifest, bytes_of);
  });
  return WithPrefix(written, "cannot write '", path, "': ");
}

}  // namespace tarry::runtime

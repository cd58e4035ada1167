// A .tarry file on its devices, with the state that carries over between runs.

#ifndef TARRY_RUNTIME_CLIENT_MODEL_H_
#define TARRY_RUNTIME_CLIENT_MODEL_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/client/client.h"
#include "runtime/format/dimensions.h"
#include "runtime/format/file.h"
#include "runtime/format/model.pb.h"

namespace tarry::runtime {

// Tensors are passed dense and row-major, in the manifest's types. One thread
// at a time may use a model.
class Model {
 public:
  static absl::StatusOr<std::unique_ptr<Model>> Load(const std::string& path);

  const proto::Model& manifest() const { return manifest_; }

  // Takes one tensor for each input, and returns the outputs. After a failure
  // the state is as it was. `extents` comes from `ExtentsFor`, and gives the
  // tensors their sizes.
  absl::StatusOr<std::vector<Bytes>> Run(std::span<const Bytes> inputs,
                                         const Extents& extents);

  // `variable` is one of the manifest's.
  absl::Status Read(const proto::Variable& variable, std::byte* data);
  absl::Status Write(const proto::Variable& variable, const std::byte* data);

  absl::Status Save(const std::string& path);

 private:
  explicit Model(proto::Model manifest) : manifest_(std::move(manifest)) {}

  absl::Status Start(const std::byte* file);
  absl::StatusOr<std::shared_ptr<Array>> Upload(int parameter,
                                                const std::byte* data);
  // The first executable that is large enough.
  const std::shared_ptr<LoadedExecutable>& ExecutableFor(
      const Extents& extents) const;
  ExecuteOptions OptionsAt(const Extents& extents) const;
  absl::StatusOr<Bytes> Download(std::shared_ptr<Array> array);

  const proto::Model manifest_;
  std::unique_ptr<Client> client_;
  std::vector<std::shared_ptr<LoadedExecutable>>
      executables_;  // As `ExecutablesOf`.
  std::vector<std::shared_ptr<Array>> weights_;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_MODEL_H_

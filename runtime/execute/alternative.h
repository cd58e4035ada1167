// The generated kernels that can do the work of a library call.

#ifndef TARRY_RUNTIME_EXECUTE_ALTERNATIVE_H_
#define TARRY_RUNTIME_EXECUTE_ALTERNATIVE_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/device/device.h"
#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

class Alternative {
 public:
  // It refers to `call`. Each launch may use only the addresses of the call's
  // operands and results.
  static absl::StatusOr<Alternative> Of(const proto::Step& call);

  bool empty() const { return parts_.empty(); }
  // Equal calls may share a thunk only if their keys are equal too.
  std::string key() const;

  // One thunk for all the launches, which takes the call's pointers.
  absl::StatusOr<Thunk> Prepare(const proto::Executable& executable,
                                Device& device) const;

 private:
  struct Part {
    const proto::Launch* launch;
    std::vector<int> pointers;  // For each buffer, its index in the call's.
  };

  std::vector<Part> parts_;
};

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_ALTERNATIVE_H_

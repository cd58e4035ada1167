// Keeps what a call records, so that it can be compiled for a file.

#ifndef TARRY_FRONTEND_EXPORT_CAPTURE_H_
#define TARRY_FRONTEND_EXPORT_CAPTURE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "frontend/api/export_api.h"
#include "frontend/record/graph.h"
#include "frontend/record/tape.h"

namespace tarry::frontend {

struct NamedView {
  std::string name;
  Type type;
  Sizes strides;
  int64_t offset = 0;
};

// What an argument of a captured graph stands for.
struct CapturedArgument {
  ValuePtr value;
  int32_t input = -1;
  // Unless the argument is an input: an equal value whose array holds the data.
  Hold data;
  // For a tensor that was there before the call.
  std::shared_ptr<Storage> storage;
  std::vector<NamedView> names;
  // The source lines that uploaded the value and that read it back, or empty.
  std::string uploaded_at, read_back_at;
};

// The graph's results are the outputs, and then the next values of their
// donors.
struct CapturedGraph {
  Tape tape;
  Graph graph;
  std::vector<CapturedArgument> arguments;
  std::vector<std::string> inputs, outputs;
};

// Such as "cannot export train.py:7: ...".
absl::Status Refusal(std::string_view line, std::string_view reason);

// Whether a scalar of `function` chooses a stream of random numbers.
bool IsRandomStream(const Function& function, int32_t scalar);

// Follows one call as it is recorded, on a tape that starts empty and is never
// cut. All views must have been checked.
class Capture {
 public:
  // Called before the capture begins. Gives a view's storage a value of its
  // dtype.
  static void Normalize(Tape& tape, const tarry_view& view);

  Capture(Tape& tape, std::span<const tarry_named_view> inputs,
          std::span<const tarry_named_view> state);

  // Called before the op is recorded. An error rejects the op.
  absl::Status NoteCall(const Function& function, const tarry_view* inputs,
                        const tarry_view* outputs, std::string_view line);
  absl::Status NoteWrite(Storage& storage, std::string_view line);
  absl::Status NoteUpload(const tarry_view& view, const ValuePtr& value,
                          std::string_view line);
  // Returns the value to be read back.
  absl::StatusOr<ValuePtr> NoteReadBack(const tarry_view& view,
                                        std::string_view line);

  // The caller fills in `CapturedGraph::tape`.
  absl::StatusOr<CapturedGraph> Finish(
      std::span<const tarry_named_view> outputs);

  // Gives storages their earlier values, and marks the values that the capture
  // made with `fault`.
  void Undo(const std::shared_ptr<Fault>& fault);

 private:
  // A storage, its value before the capture, and that value's placeholder.
  struct Intercepted {
    std::shared_ptr<Storage> storage;
    Hold original;
    ValuePtr placeholder;
  };

  absl::Status Intercept(Storage& storage, std::string_view line);
  // Remembers the first refusal, since a program may catch the error and go on.
  absl::Status Refuse(std::string_view line, std::string_view reason);
  absl::StatusOr<ValuePtr> NextValueOf(const Intercepted& intercepted);
  ValuePtr Identity(ValuePtr value);

  Tape& tape_;
  std::vector<std::string> input_names_;
  std::vector<Intercepted> inputs_, intercepted_, uploads_;
  absl::flat_hash_map<const Storage*, std::vector<NamedView>> names_;
  absl::flat_hash_map<const Value*, CapturedArgument> arguments_;
  absl::Status refusal_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXPORT_CAPTURE_H_

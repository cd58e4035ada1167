// Lazy values, the storages that hold them, and the record of how to get them.

#ifndef TARRY_FRONTEND_TAPE_H_
#define TARRY_FRONTEND_TAPE_H_

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "frontend/function.h"
#include "frontend/types.h"
#include "runtime/client.h"

namespace tarry::frontend {

// Why some values cannot be had.
struct Fault {
  absl::Status status;
  int64_t completed_steps = 0;
  bool reported = false;
};

// An immutable dense tensor. It does not refer to the node that computes it, so
// there are no chains to destroy.
struct Value {
  explicit Value(Type type, int64_t tape = -1)
      : type(std::move(type)), tape(tape) {}

  bool pending() const { return array == nullptr && fault == nullptr; }

  const Type type;
  const int64_t tape;  // The id of the tape that computes it, if one does.
  std::shared_ptr<runtime::Array> array;
  // The launch that must end well before `array` can be trusted.
  int64_t launch = 0;
  std::shared_ptr<Fault> fault;
  // A held value is computed at the next cut, and is never donated.
  int32_t holders = 0;

  // Scratch for graph.cc, valid while `pass` is the current one.
  struct Marks {
    int64_t pass = 0;
    int32_t number = -1;
    int32_t result = -1;
    bool kept = false, needed = false, argument = false;
  } marks;
};

using ValuePtr = std::shared_ptr<Value>;

// A reference that counts among a value's `holders`.
class Hold {
 public:
  Hold() = default;
  explicit Hold(ValuePtr value) : value_(std::move(value)) {
    if (value_) ++value_->holders;
  }
  Hold(Hold&&) = default;
  Hold& operator=(Hold other) noexcept {
    value_.swap(other.value_);
    return *this;
  }
  ~Hold() {
    if (value_) --value_->holders;
  }

  const ValuePtr& get() const { return value_; }
  Value* operator->() const { return value_.get(); }
  explicit operator bool() const { return value_ != nullptr; }

 private:
  ValuePtr value_;
};

struct Storage {
  int64_t bytes = 0;
  // The leading bytes, in any type. Those that it lacks are zeros.
  Hold content;
  // What `content` goes back to once a rollback has been reported.
  Hold restored;
  int64_t overwritten_in = -1;  // The last tape with an Overwrite of it.
  // Stands for the user's handle, and is null once that is released.
  std::shared_ptr<Storage> self;
};

// A write in place: one tape replaced content that came from elsewhere.
struct Overwrite {
  std::shared_ptr<Storage> storage;
  ValuePtr before;
  ValuePtr after;  // Set when the tape is cut. Null for a released storage.
};

// A call. Inputs that go unused and outputs that forward an input are null.
struct Node {
  FunctionPtr function;
  int32_t first_value = 0;
  int32_t first_scalar = 0;
  int32_t source_line = -1;
};

class Tape {
 public:
  // Appends a call, and returns its outputs, which last until the next call.
  std::span<const ValuePtr> Append(const FunctionPtr& function,
                                   std::span<ValuePtr> inputs,
                                   std::span<const tarry_scalar> scalars,
                                   std::string source_line = {});

  void Assign(Storage& storage, ValuePtr content);

  // Returns all that has been recorded, and starts afresh.
  Tape Cut();

  // Hands the faults of inputs on to the outputs that depend on them.
  void SpreadFaults() const;

  int64_t size() const { return std::ssize(nodes_) + std::ssize(overwrites_); }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Overwrite>& overwrites() const { return overwrites_; }
  void ForgetOverwrites() { overwrites_.clear(); }

  std::span<const ValuePtr> InputsOf(const Node& node) const {
    return {values_.data() + node.first_value, node.function->inputs.size()};
  }
  std::span<const ValuePtr> OutputsOf(const Node& node) const {
    return {values_.data() + node.first_value + node.function->inputs.size(),
            node.function->outputs.size()};
  }
  std::span<const uint64_t> ScalarsOf(const Node& node) const {
    return {scalars_.data() + node.first_scalar, node.function->scalars.size()};
  }
  // Such as "aten::embedding at train.py:7".
  std::string Describe(const Node& node) const;

 private:
  int64_t id_ = 0;
  std::vector<Node> nodes_;
  std::vector<ValuePtr> values_;
  std::vector<uint64_t> scalars_;
  std::vector<std::string> source_lines_;
  std::vector<Overwrite> overwrites_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_TAPE_H_

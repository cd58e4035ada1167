// Lazy values, the storages that hold them, and the tape of calls that computes
// them.

#ifndef TARRY_FRONTEND_RECORD_TAPE_H_
#define TARRY_FRONTEND_RECORD_TAPE_H_

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "frontend/api/launch_api.h"
#include "frontend/record/function.h"
#include "frontend/record/types.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

// Unlike a system thread id, this one is never reused.
using ThreadId = int64_t;
ThreadId ThisThread();

// As `tarry_set_differentiation`, for this thread.
void SetDifferentiation(tarry_differentiation differentiation);

// When a call of the API was made, and by whom. Positions grow with each call.
struct ProgramPoint {
  int64_t position = 0;
  ThreadId thread = 0;

  bool operator==(const ProgramPoint&) const = default;
};

// The error that keeps some values from being computed.
struct Fault {
  absl::Status status;
  int64_t completed_steps = 0;
  bool reported = false;
  std::optional<ProgramPoint> origin;  // The call that failed, if known.
};

// A tensor's two least and two greatest distinct elements. With two of each, a
// label that is to be ignored does not hide a bad one.
using Extremes = std::array<double, 4>;

// What the program uses a value for. Only reports on memory depend on it. Of
// two roles, a value takes the later in this list.
enum class Role : uint8_t { kNone, kGradient, kOptimizerState, kWeight };

struct DeferredCall;
struct KeptExpression;

// An immutable dense tensor. Unless it is deferred, it does not refer to the
// call that computes it.
struct Value {
  explicit Value(Type type, int64_t tape = -1);
  ~Value();

  bool pending() const { return array == nullptr && fault == nullptr; }
  // Whether a cut has left it pending, for each tape that reads it to record
  // its call again. See checkpoints.h.
  bool is_deferred() const { return call != nullptr && pending(); }
  // Drops `call`, and the calls that were kept only for it.
  void ForgetCall();
  // How it lies on the devices, or else its `placement`.
  std::optional<Sharding> sharding() const {
    return array && array->sharding() ? array->sharding() : placement;
  }

  const Type type;
  int64_t tape;  // The id of the latest tape that computes it, if one does.
  std::shared_ptr<runtime::Array> array;
  // `array` is valid only once this launch has succeeded.
  int64_t launch = 0;
  std::shared_ptr<Fault> fault;
  // How many graphs have had it as an argument. See compile/invariant_policy.h.
  int64_t graphs_read_by = 0;
  // A held value is computed at the next cut, and is never donated.
  int32_t holders = 0;
  bool must_exist = false;  // Someone is waiting for its bytes.
  Role role = Role::kNone;  // It passes to the next content of a storage.
  // If set, it is never computed: each tape that reads it records it again.
  std::unique_ptr<KeptExpression> kept_as;
  std::unique_ptr<Extremes> extremes;  // If known. See failure_predictor.h.

  // Where it must lie once it is on the devices. The compiler chooses for a
  // value without one. Axes of one device are ignored.
  std::optional<Sharding> placement;
  // Whether `placement` comes from a hint. tarry then never moves the value.
  bool is_hinted = false;

  // Whether it comes from a forward pass, and so may be saved for a backward
  // one.
  bool is_activation = false;
  bool was_recalled = false;  // Whether it has been on more than one tape.
  // The deferred calls that read it. Unless it is deferred too, they hold it.
  int32_t readers = 0;
  // Set while it is deferred, and has holders or readers.
  std::shared_ptr<DeferredCall> call;

  // What a read gave while it was pending, and so what every later read gives.
  std::shared_ptr<const std::byte> bytes_read;

  // Used only by distributed/lockstep.
  struct MeshState {
    uint64_t hash = 0;          // See value_hash.h.
    bool read_locally = false;  // A read has evaluated a copy of it.
    const std::string* uploaded_at = nullptr;
    // A whole copy for this process alone, of an array that is split or not yet
    // placed.
    std::shared_ptr<runtime::Array> local_copy;
  } mesh;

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
    if (value_ && --value_->holders == 0 && value_->call &&
        value_->readers == 0)
      value_->ForgetCall();
  }

  const ValuePtr& get() const { return value_; }
  Value* operator->() const { return value_.get(); }
  explicit operator bool() const { return value_ != nullptr; }

 private:
  ValuePtr value_;
};

// The call of some deferred values. It counts among its inputs' `readers`.
struct DeferredCall {
  FunctionPtr function;
  std::vector<ValuePtr> inputs;
  std::vector<std::weak_ptr<Value>> outputs;
  std::vector<uint64_t> scalars;
  std::string source_line;
};

// A call that can be recorded again. See kept_expressions.h.
struct Expression {
  struct Part {
    std::shared_ptr<Expression> expression;
    size_t output = 0;
  };
  // At most one is set.
  struct Input {
    Hold source;
    Part part;
  };

  FunctionPtr function;
  std::vector<Input> inputs;
  std::vector<uint64_t> scalars;
  std::string source_line;
  double instructions = 0;
  int32_t generation = 0;  // How many cuts its calls span.
  int64_t replays = 0;
};

// A small value that was selected from a kept expression, such as its maximum.
//
// A library's rounding depends on how a product is divided, which may differ
// from graph to graph. So `k == k.amax()`, which the gradient of `amax` holds,
// would find nothing if the maximum came from an earlier graph. A comparison
// therefore recomputes its selections, in its own graph.
struct Selection {
  std::weak_ptr<Value> value;
  Expression::Part part;
};

struct KeptExpression {
  Expression::Part part;
  std::vector<Selection> selections;
  int64_t reads = 0;  // The tapes that have read it.
  Hold stored;        // An equal value, once it has been worth storing.
};

struct Storage {
  int64_t bytes = 0;
  // The storage's leading bytes, in any type. The remaining bytes are zeros.
  Hold content;
  // What `content` goes back to once a rollback has been reported.
  Hold restored;
  int64_t overwritten_in = -1;  // The last tape with an Overwrite of it.
  ProgramPoint created;         // When it was first given content.
  // Stands for the user's handle, and is null once that is released.
  std::shared_ptr<Storage> self;
};

// The net effect of a tape on a storage whose content came from elsewhere. The
// old value may donate its memory to the new one.
struct Overwrite {
  std::shared_ptr<Storage> storage;
  ValuePtr before;
  ValuePtr after;  // Set when the tape is cut. Null for a released storage.
};

// One call's replacement of a storage's content, which a rollback may undo.
struct InPlaceWrite {
  std::shared_ptr<Storage> storage;
  ValuePtr before, after;
  ProgramPoint point;
  bool undone = false;
};

// A call. Inputs that go unused and outputs that forward an input are null.
struct TapeNode {
  FunctionPtr function;
  int32_t first_value = 0;
  int32_t first_scalar = 0;
  int32_t source_line = -1;
  ProgramPoint point;
};

// A read of a pending value that has left the tape uncut.
struct ReadInStep {
  Value* value = nullptr;  // An output of one of the tape's calls.
  int32_t position = 0;    // The number of calls before it.
};

class Tape {
 public:
  static uint64_t ExtendHash(uint64_t hash, const Function& function) {
    return hash * 0x9e3779b97f4a7c15 + function.fingerprint.first;
  }

  // Begins a call of the API, and returns its position.
  int64_t Advance() { return ++position_; }

  // Whether the calls from now on must give the same bits in every run.
  void SetDeterministic(bool on) { records_deterministic_ = on; }

  // Appends a call, and returns its outputs, which last until the next call.
  std::span<const ValuePtr> Append(const FunctionPtr& function,
                                   std::span<ValuePtr> inputs,
                                   std::span<const tarry_scalar> scalars,
                                   std::string source_line = {});

  // Appends a copy of a call that `from` has recorded, with new inputs.
  std::span<const ValuePtr> AppendCopy(const Tape& from, const TapeNode& node,
                                       std::span<ValuePtr> inputs);

  // If `value` is kept as an expression, records that expression on this tape
  // and returns its result. Otherwise returns `value`, which is then computed
  // by this tape if it was deferred.
  ValuePtr Rematerialize(const ValuePtr& value);

  void Assign(Storage& storage, ValuePtr content);

  // If the tape ends a step, its graph has `value` among its results.
  void NoteRead(Value& value);

  // The calls that a pending `value` depends on, if they are few, recent and a
  // small part of the tape's work. They also stay on this tape, where they are
  // dead code once they have run.
  std::optional<Tape> SmallSubgraphFor(const Value& value) const;

  // Returns all that has been recorded, and starts afresh.
  Tape Cut();

  // Propagates faults from inputs to the outputs that depend on them.
  void SpreadFaults() const;

  int64_t size() const {
    return std::max(std::ssize(nodes_) + std::ssize(overwrites_),
                    std::ssize(writes_));
  }
  int64_t id() const { return id_; }
  // No call on this tape has an earlier position.
  int64_t begin() const { return begin_; }
  double bytes() const { return bytes_; }
  uint64_t hash() const { return hash_; }  // Of its calls' functions.
  std::span<const ReadInStep> reads() const { return reads_; }
  const std::vector<TapeNode>& nodes() const { return nodes_; }
  const std::vector<Overwrite>& overwrites() const { return overwrites_; }
  void ForgetOverwrites() { overwrites_.clear(); }
  std::span<const InPlaceWrite> writes() const { return writes_; }
  std::span<InPlaceWrite> writes() { return writes_; }

  std::span<const ValuePtr> InputsOf(const TapeNode& node) const {
    return {values_.data() + node.first_value, node.function->inputs.size()};
  }
  std::span<const ValuePtr> OutputsOf(const TapeNode& node) const {
    return {values_.data() + node.first_value + node.function->inputs.size(),
            node.function->outputs.size()};
  }
  std::span<const uint64_t> ScalarsOf(const TapeNode& node) const {
    return {scalars_.data() + node.first_scalar, node.function->scalars.size()};
  }
  // Such as "aten::embedding at train.py:7".
  std::string Describe(const TapeNode& node) const;
  std::string_view SourceLineOf(const TapeNode& node) const;

  // Whether any call must give the same bits in every run.
  bool deterministic() const { return deterministic_; }
  // Whether a training step ends with its last call.
  bool ends_step() const { return ends_step_; }
  void EndStep() { ends_step_ = true; }
  bool has_activations() const { return has_activations_; }
  // Whether any call has `Cost::expands`.
  bool expands() const { return expands_; }
  // Each kept value that was read, with its recomputation on this tape.
  const auto& rematerialized() const { return rematerialized_; }
  // The outputs of all calls that were recorded again.
  const auto& replayed() const { return replayed_; }
  // The live selections of the kept values that were read.
  const auto& selections() const { return selections_; }

 private:
  std::span<const ValuePtr> AddNode(const FunctionPtr& function,
                                    std::span<ValuePtr> inputs,
                                    std::string source_line);
  ValuePtr Replay(const Expression::Part& part);
  // Records the calls that a deferred `value` needs, with their old outputs.
  void Recall(const ValuePtr& value);
  void AppendDeferred(const DeferredCall& call);
  // Whether `value` is deferred, and this tape does not compute it yet.
  bool Lacks(const ValuePtr& value) const {
    return value && value->is_deferred() && value->tape != id_;
  }
  // Replaces each selection among `inputs`, and each value that a recent call
  // has made from one, by an equal value that this tape recomputes.
  void RefreshSelections(std::span<ValuePtr> inputs);
  ProgramPoint Now() const { return {position_, ThisThread()}; }

  int64_t id_ = 0;
  int64_t begin_ = 0, position_ = 0;
  std::vector<TapeNode> nodes_;
  std::vector<ValuePtr> values_;
  std::vector<uint64_t> scalars_;
  std::vector<std::string> source_lines_;
  std::vector<Overwrite> overwrites_;
  std::vector<InPlaceWrite> writes_;
  std::vector<ReadInStep> reads_;
  uint64_t hash_ = 0;
  double bytes_ = 0;  // As in `Cost`.
  bool expands_ = false;
  bool has_activations_ = false;
  bool ends_step_ = false;
  bool records_deterministic_ = false, deterministic_ = false;
  std::vector<std::pair<ValuePtr, ValuePtr>> rematerialized_;
  std::vector<std::pair<Value*, Expression::Part>> replayed_;
  absl::flat_hash_map<const Expression*, size_t> replays_;  // Node indices.
  absl::flat_hash_map<ValuePtr, Expression::Part> selections_;
  // The kept values that have selections, and all that this tape makes from
  // them.
  absl::flat_hash_set<ValuePtr> from_kept_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_TAPE_H_

// What a tape that has run looked like, so that a later tape can be compared
// with it while it is still being recorded.

#ifndef TARRY_FRONTEND_EXECUTE_TAPE_PATTERN_H_
#define TARRY_FRONTEND_EXECUTE_TAPE_PATTERN_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "frontend/record/graph.h"
#include "frontend/record/tape.h"

namespace tarry::frontend {

// It holds no value. A *position* here is a number of calls on the tape.
struct TapePattern {
  struct Node {
    int32_t position = 0;  // Before the call.
    Fingerprint function;
  };
  struct Scalar {
    uint64_t latest = 0;
    int32_t position = 0;  // From which it is known.
    bool varies = false;
    bool is_offset = false;
  };
  // As `Tape::reads`.
  struct Read {
    int32_t position = 0;
    int32_t output = 0, result = 0;  // As in `Graph`.
  };

  struct Changes {
    bool positions = false;
    bool scalars = false;  // Whether more of them vary.
  };
  // Takes on `tape`, whose graph has the same key as any before it.
  Changes Update(const Tape& tape, const Graph& graph);
  // A new executable may have any offset as a constant.
  void FixOffsets();

  int32_t size() const { return static_cast<int32_t>(hashes.size()); }
  // Whether the functions of `tape` are its first ones, by their hash.
  bool StartsWith(const Tape& tape) const;

  std::vector<uint64_t> hashes;  // `Tape::hash` after each call.
  std::vector<Node> nodes;       // The graph's.
  std::vector<Graph::Source> sources;
  std::vector<int32_t> arguments;  // The position from which each is known.
  std::vector<Scalar> scalars;
  std::vector<Read> reads;
};

// Follows an open tape along a pattern, and collects the graph's inputs. Up to
// `position`, the pattern's executable computes exactly what the tape does.
class TapeMatcher {
 public:
  explicit TapeMatcher(const TapePattern& pattern);

  // Returns false once the tape differs. Stops short of an argument that is
  // still pending, since a read may yet compute it by itself.
  bool Follow(const Tape& tape);

  int32_t position() const { return position_; }
  std::span<const Value* const> arguments() const { return arguments_; }
  // Those that have not been recorded have their latest values.
  const std::vector<uint64_t>& scalars() const { return scalars_; }
  // Which of the pattern's reads is of `value`, if any is.
  std::optional<size_t> ReadOf(const Value& value) const;

 private:
  bool HasPendingArgument(std::span<const ValuePtr> inputs) const;
  bool MatchInputs(std::span<const ValuePtr> inputs);
  bool MatchScalars(std::span<const uint64_t> recorded);

  const TapePattern& pattern_;
  int32_t position_ = 0;
  size_t next_node_ = 0, next_source_ = 0, next_scalar_ = 0;
  std::vector<const Value*> arguments_, outputs_;
  std::vector<uint64_t> scalars_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXECUTE_TAPE_PATTERN_H_

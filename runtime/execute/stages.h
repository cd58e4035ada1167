// Divides a program into stages, so that it can start before all its arguments
// are known, and give some results before it ends.
//
//   steps    0  1  2 | 3  4  5  6 | 7  8  9  10
//                    ^ a break    ^ a break, with a preview of the loss

#ifndef TARRY_RUNTIME_EXECUTE_STAGES_H_
#define TARRY_RUNTIME_EXECUTE_STAGES_H_

#include <vector>

#include "runtime/format/executable.pb.h"

namespace tarry::runtime {

struct Stages {
  // A result that is downloaded as soon as the steps before `step` have run.
  struct Preview {
    int step = 0;
    int result = 0;

    auto operator<=>(const Preview&) const = default;
  };

  // The steps before which an execution may pause, in order. No recording spans
  // one.
  std::vector<int> breaks;
  std::vector<Preview> previews;  // In order, and each at a break.

  bool operator==(const Stages&) const = default;
};

// Which steps use what, in an executable for one device.
struct StepUses {
  explicit StepUses(const proto::Executable& executable);

  int step_count = 0;
  // Or an earlier step that writes a parameter, and is undone by a later one.
  int first_commit_step = 0;
  // The first step that reads each, or else `step_count`.
  std::vector<int> parameters, scalars;
  // The number of steps after which each result is complete.
  std::vector<int> results;
  // The number of steps after which no check can fail.
  int checks = 0;
};

struct LoadedExecutable;

// For the client's thread.
const StepUses& UsesOf(LoadedExecutable& loaded);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_EXECUTE_STAGES_H_

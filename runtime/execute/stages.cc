#include "runtime/execute/stages.h"

#include <algorithm>
#include <cstdint>

#include "runtime/execute/invocation.h"
#include "runtime/format/executable.h"

namespace tarry::runtime {

StepUses::StepUses(const proto::Executable& executable)
    : step_count(executable.programs(0).steps_size()),
      first_commit_step(executable.programs(0).first_commit_step()),
      parameters(executable.parameters_size(), step_count),
      scalars(executable.scalar_count(), step_count),
      results(executable.results_size(), 0) {
  const proto::Program& program = executable.programs(0);
  for (int step = 0; step < step_count; ++step) {
    const auto use = [&](int& first) { first = std::min(first, step); };
    for (const proto::Address* address : AddressesOf(program.steps(step))) {
      const int index = address->index();
      switch (address->space()) {
        case proto::Address::PARAMETER:
          use(parameters[index]);
          break;
        case proto::Address::RESULT:
          results[index] = step + 1;
          if (program.donors(index) < 0) break;
          use(parameters[program.donors(index)]);
          use(first_commit_step);
          break;
        case proto::Address::SCALARS:
          use(scalars[address->offset() / sizeof(uint64_t)]);
          break;
        case proto::Address::DERIVED:
          for (const int parameter : program.derived(index).parameters())
            use(parameters[parameter]);
          for (const int scalar : program.derived(index).scalars())
            use(scalars[scalar]);
          break;
        case proto::Address::FAULT:
          // A step that commits only tests the flag.
          if (step < program.first_commit_step()) checks = step + 1;
          break;
        default:
          break;
      }
    }
  }
  // A result in its donor's memory counts only once the execution commits.
  for (int index = 0; index < program.donors_size(); ++index) {
    if (program.donors(index) >= 0 || results[index] == 0)
      results[index] = step_count;
  }
}

const StepUses& UsesOf(LoadedExecutable& loaded) {
  if (!loaded.uses) loaded.uses.emplace(loaded.executable);
  return *loaded.uses;
}

}  // namespace tarry::runtime

// A file that tells tests what the simulated GPUs were asked to do.

#ifndef TARRY_TESTS_SIMGPU_JOURNAL_H_
#define TARRY_TESTS_SIMGPU_JOURNAL_H_

#include <cstdint>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <variant>

namespace tarry::simgpu {

// Whether SIM_GPU_JOURNAL names a file.
bool KeepsJournal();

using Fact =
    std::pair<std::string_view, std::variant<int64_t, std::string_view>>;

// Appends a line of JSON to that file, if there is one.
void Note(int device, std::string_view what,
          std::initializer_list<Fact> facts = {});

}  // namespace tarry::simgpu

#endif  // TARRY_TESTS_SIMGPU_JOURNAL_H_

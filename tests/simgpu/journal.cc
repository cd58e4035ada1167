#include "tests/simgpu/journal.h"

#include <pthread.h>

#include <fstream>
#include <mutex>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "tests/simgpu/settings.h"

namespace tarry::simgpu {
namespace {

constexpr char kVariable[] = "SIM_GPU_JOURNAL";

}  // namespace

bool KeepsJournal() { return !TextSetting(kVariable).empty(); }

void Note(int device, std::string_view what,
          std::initializer_list<Fact> facts) {
  if (!KeepsJournal()) return;
  std::string line =
      absl::StrFormat(R"({"device": %d, "thread": %d, "what": "%s")", device,
                      pthread_self(), what);
  for (const auto& [name, value] : facts) {
    if (const int64_t* number = std::get_if<int64_t>(&value)) {
      absl::StrAppendFormat(&line, R"(, "%s": %d)", name, *number);
    } else {
      absl::StrAppendFormat(
          &line, R"(, "%s": "%s")", name,
          absl::StrReplaceAll(
              std::get<std::string_view>(value),
              {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}, {"\t", "\\t"}}));
    }
  }
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  std::ofstream(TextSetting(kVariable), std::ios::app) << line + "}\n";
}

}  // namespace tarry::simgpu

#include "runtime/device/cores.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <ranges>
#include <thread>
#include <tuple>

#include "absl/strings/str_cat.h"

namespace tarry::runtime {
namespace {

int TopologyOf(int core, const char* property) {
  int value = 0;
  std::ifstream(absl::StrCat("/sys/devices/system/cpu/cpu", core, "/topology/",
                             property)) >>
      value;
  return value;
}

}  // namespace

int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) {
    return CPU_COUNT(&cores);
  }
  return static_cast<int>(std::thread::hardware_concurrency());
}

std::vector<int> CoresByLocality() {
  cpu_set_t usable;
  if (sched_getaffinity(0, sizeof(usable), &usable) != 0) return {};
  std::vector<std::tuple<int, int, int>> places;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &usable)) continue;
    places.emplace_back(TopologyOf(core, "physical_package_id"),
                        TopologyOf(core, "core_id"), core);
  }
  std::ranges::sort(places);
  const auto cores = std::views::elements<2>(places);
  return {cores.begin(), cores.end()};
}

void PinToCores(std::span<const int> cores) {
  cpu_set_t chosen = {};
  for (const int core : cores) CPU_SET(core, &chosen);
  if (!cores.empty()) sched_setaffinity(0, sizeof(chosen), &chosen);
}

}  // namespace tarry::runtime

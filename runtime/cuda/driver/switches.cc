#include "runtime/cuda/driver/switches.h"

#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "support/environment.h"

namespace tarry::runtime::cuda {
namespace {

constexpr std::pair<std::string_view, bool Switches::*> kSwitches[] = {
    {"graphs", &Switches::graphs},
    {"uploads", &Switches::uploads},
    {"overlap", &Switches::overlap},
    {"tuning", &Switches::tuning},
    {"bias", &Switches::bias},
    {"epilogues", &Switches::epilogues},
    {"padding", &Switches::padding},
    {"rows", &Switches::rows},
    {"attention", &Switches::attention},
    {"cudnn_attention", &Switches::cudnn_attention},
    {"cudnn_graphs", &Switches::cudnn_graphs},
    {"solvers", &Switches::solvers},
    {"fft", &Switches::fft},
    {"sorting", &Switches::sorting},
    {"atomics", &Switches::atomics},
    {"early_launch", &Switches::early_launch},
    {"lending", &Switches::lending},
    {"pinning", &Switches::pinning},
};

}  // namespace

absl::StatusOr<Switches> ReadSwitches() {
  Switches switches;
  const std::string list = Variable("TARRY_CUDA_DISABLE");
  for (const std::string_view word :
       absl::StrSplit(list, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    bool is_known = false;
    std::string names;
    for (const auto& [name, on] : kSwitches) {
      absl::StrAppend(&names, name, ", ");
      if (word != name && word != "all") continue;
      is_known = true;
      switches.*on = false;
    }
    if (!is_known) {
      return absl::InvalidArgumentError(
          absl::StrCat("TARRY_CUDA_DISABLE may list ", names,
                       "or all, but has '", word, "'"));
    }
  }
  return switches;
}

}  // namespace tarry::runtime::cuda

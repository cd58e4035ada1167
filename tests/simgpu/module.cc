#include "tests/simgpu/module.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <mutex>
#include <set>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "support/status.h"
#include "tests/simgpu/memory.h"
#include "tests/simgpu/ptx/syntax.h"
#include "tests/simgpu/settings.h"

namespace tarry::simgpu {
namespace {

// ptxas writes its complaints to this process's standard error.
absl::Status Assemble(const std::string& ptxas, std::string_view ptx) {
  const int input = memfd_create("ptx", MFD_CLOEXEC);
  const absl::Cleanup close_input = [input] { close(input); };
  if (write(input, ptx.data(), ptx.size()) != std::ssize(ptx)) {
    return absl::ErrnoToStatus(errno, "cannot hand the PTX to ptxas");
  }
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  const char* arguments[] = {ptxas.c_str(), "-arch=sm_90", "-o",
                             "/dev/null",   "/dev/stdin",  nullptr};
  pid_t child = 0;
  const int error = posix_spawn(&child, ptxas.c_str(), &actions, nullptr,
                                const_cast<char**>(arguments), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error) return absl::ErrnoToStatus(error, "cannot run " + ptxas);
  int result = -1;
  while (waitpid(child, &result, 0) < 0 && errno == EINTR) {
  }
  return result ? absl::InvalidArgumentError("ptxas rejects the module")
                : absl::OkStatus();
}

absl::Status AssembleOnce(std::string_view ptx) {
  const std::string ptxas = TextSetting("SIM_GPU_PTXAS");
  if (ptxas.empty()) return absl::OkStatus();
  const std::filesystem::path cache = TextSetting("SIM_GPU_CACHE_DIR");
  const std::string key = absl::StrCat(
      absl::Hex(std::hash<std::string_view>()(ptx)), "-", ptx.size());

  static std::mutex mutex;
  static absl::NoDestructor<std::set<std::string>> passed;
  std::lock_guard lock(mutex);
  std::error_code ignored;
  if (passed->contains(key) ||
      (!cache.empty() && std::filesystem::exists(cache / key, ignored))) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(Assemble(ptxas, ptx));
  passed->insert(key);
  if (!cache.empty()) {
    std::filesystem::create_directories(cache, ignored);
    std::ofstream(cache / key).close();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::shared_ptr<Module>> Module::Load(std::string_view ptx,
                                                     int device) {
  RETURN_IF_ERROR(AssembleOnce(ptx));
  ASSIGN_OR_RETURN(const ModuleSyntax syntax, Parse(ptx));
  if (syntax.capability > Capability()) {
    return absl::InvalidArgumentError(absl::StrCat(
        "PTX for sm_", syntax.capability, " on a GPU of sm_", Capability()));
  }
  auto module = std::make_shared<Module>(device);
  for (const Variable& variable : syntax.variables) {
    if (variable.space != Space::kGlobal) continue;
    const std::optional<uint64_t> address = Allocate(device, variable.bytes);
    if (!address) return absl::ResourceExhaustedError("out of memory");
    module->globals_[variable.name] = *address;
    std::string content = variable.initializer;
    content.resize(variable.bytes);
    std::memcpy(FindRegion(*address, variable.bytes)->data, content.data(),
                content.size());
  }
  for (const auto& [name, function] : syntax.functions) {
    if (!function.is_entry) continue;
    ASSIGN_OR_RETURN(module->kernels_[name],
                     Decode(syntax, name, module->globals_));
  }
  return module;
}

Module::~Module() {
  for (const auto& [name, address] : globals_) Free(address);
}

}  // namespace tarry::simgpu

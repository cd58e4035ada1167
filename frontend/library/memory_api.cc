#include "frontend/api/memory_api.h"

#include <utility>

#include "absl/status/status.h"
#include "frontend/library/process.h"
#include "runtime/client/lending.h"
#include "runtime/client/options.h"
#include "runtime/device/interop.h"
#include "support/status.h"

namespace frontend = ::tarry::frontend;
namespace runtime = ::tarry::runtime;
using frontend::Process;
using frontend::Session;
using frontend::View;
using frontend::WithProcess;

// NOLINTNEXTLINE(readability-identifier-naming): this is a name of C.
struct tarry_loan : frontend::Loan {};

namespace {

runtime::Interop& InteropOf(Process& process) {
  return process.executor.devices().client->first_device().interop();
}

// Starts the devices, unless their memory is out of reach anyway.
absl::StatusOr<tarry_lending> Lending(Process& process, Session& session) {
  if (process.Refusal() == nullptr || process.executor.started()) {
    RETURN_IF_ERROR(process.executor.Start(session));
  } else {
    return tarry_lending{-1, process.Refusal()};
  }
  const runtime::Interop& interop = InteropOf(process);
  return tarry_lending{interop.gpu().value_or(-1),
                       interop.lends() ? process.Refusal()
                                       : "TARRY_CUDA_DISABLE lists 'lending'"};
}

// Calls `write`, which says whether it has taken `memory`.
template <typename Write>
tarry_status* Import(const tarry_view* view, tarry_memory memory,
                     int32_t* taken, Write write) {
  *taken = 0;
  const runtime::Buffer buffer(
      static_cast<std::byte*>(memory.data),
      [memory](std::byte*) { memory.release(memory.context); });
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    RETURN_IF_ERROR(CheckView(*view, frontend::Access::kWrite));
    if (View(*view).empty() || process.Refusal()) return absl::OkStatus();
    if (!buffer) return absl::InvalidArgumentError("the memory is null");
    RETURN_IF_ERROR(process.executor.Start(session));
    RETURN_IF_ERROR(
        process.placer.Overwrite(session, {view, 1}, [&]() -> absl::Status {
          ASSIGN_OR_RETURN(*taken, write(process, session, buffer));
          return absl::OkStatus();
        }));
    return process.NoteUse(session, {view, 1});
  });
}

// Pinning alone must not start CPU devices, which a forked child could then not
// use, nor those of a mesh, which all processes start together.
bool WillOpenGpus(const Process& process) {
  if (process.membership.mesh() != nullptr) return false;
  static const bool kHasGpus = [] {
    const auto options = runtime::OptionsFromEnvironment();
    return options.ok() && options->kind == tarry::proto::Hardware::CUDA;
  }();
  return kHasGpus;
}

}  // namespace

tarry_status* tarry_get_lending(tarry_lending* lending) {
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    ASSIGN_OR_RETURN(*lending, Lending(process, session));
    return absl::OkStatus();
  });
}

tarry_status* tarry_borrow(const tarry_view* view, tarry_access access,
                           void* stream, tarry_loan** loan) {
  *loan = nullptr;
  return WithProcess([&](Process& process, Session& session) -> absl::Status {
    RETURN_IF_ERROR(CheckView(*view, frontend::Access::kRead));
    ASSIGN_OR_RETURN(const tarry_lending lending, Lending(process, session));
    if (lending.refusal != nullptr || View(*view).storage.bytes == 0) {
      return absl::OkStatus();
    }
    InteropOf(process).NoteBorrower(stream);
    ASSIGN_OR_RETURN(frontend::Loan granted,
                     process.lender.Lend(session, View(*view), access));
    if (granted.buffer) *loan = new tarry_loan{std::move(granted)};
    return absl::OkStatus();
  });
}

void* tarry_loan_data(const tarry_loan* loan) { return loan->buffer.get(); }

tarry_status* tarry_loan_end(tarry_loan* loan) {
  return WithProcess([&](Process& process, Session& session) {
    // A borrower writes the whole tensor on the first device. It is split again
    // afterwards, unless its address has to stay.
    const auto end = [&] { return process.lender.End(session, *loan); };
    const std::shared_ptr<frontend::Storage> written = loan->written;
    if (!written || loan->in_place) return end();
    const tarry_view view = {
        .storage = reinterpret_cast<tarry_storage*>(written.get())};
    return process.placer.Overwrite(session, {&view, 1}, end);
  });
}

void tarry_loan_release(tarry_loan* loan) { delete loan; }

tarry_status* tarry_adopt(const tarry_view* view, tarry_memory memory,
                          void* stream, int32_t* taken) {
  return Import(view, memory, taken,
                [&](Process& process, Session& session,
                    const runtime::Buffer& buffer) -> absl::StatusOr<bool> {
                  if (!InteropOf(process).lends()) return false;
                  InteropOf(process).NoteBorrower(stream);
                  return process.importer.Adopt(session, View(*view), buffer);
                });
}

tarry_status* tarry_write_pinned(const tarry_view* view, tarry_memory memory,
                                 int32_t* taken) {
  return Import(
      view, memory, taken,
      [&](Process& process, Session& session, const runtime::Buffer& buffer) {
        return process.importer.WritePinned(session, View(*view), buffer);
      });
}

tarry_status* tarry_pin(int64_t bytes, tarry_loan** loan) {
  *loan = nullptr;
  Session session;
  Process& process = frontend::ThisProcess();
  const auto pin = [&]() -> absl::Status {
    if (bytes < 0) return absl::InvalidArgumentError("a size is negative");
    // A forked child has no GPU.
    if (!session.status().ok() ||
        !(process.executor.started() || WillOpenGpus(process))) {
      return absl::OkStatus();
    }
    RETURN_IF_ERROR(process.executor.Start(session));
    runtime::Allocator* pinned = InteropOf(process).pinned_memory();
    if (pinned == nullptr) return absl::OkStatus();
    runtime::Buffer buffer = pinned->Reuse(bytes);
    if (buffer == nullptr) {
      runtime::Client& client = *process.executor.devices().client;
      ASSIGN_OR_RETURN(
          buffer, frontend::Await(session, runtime::PinMemory(client, bytes)));
    }
    *loan = new tarry_loan{{.buffer = std::move(buffer)}};
    return absl::OkStatus();
  };
  return frontend::Export(pin());
}

tarry_status* tarry_empty_cache() {
  // After a fork or a shutdown, there is nothing that could be given back.
  if (!Session().status().ok()) return nullptr;
  return WithProcess([](Process& process, Session& session) -> absl::Status {
    frontend::Executor& executor = process.executor;
    if (!executor.started()) return absl::OkStatus();
    // The open tape keeps the memory of tensors that the program has dropped.
    if (process.Refusal() == nullptr) {
      RETURN_IF_ERROR(
          executor.recorder().Cut(session, frontend::CutReason::kSync));
    }
    RETURN_IF_ERROR(executor.Drain(session));
    return frontend::Await(session,
                           runtime::EmptyCaches(*executor.devices().client));
  });
}

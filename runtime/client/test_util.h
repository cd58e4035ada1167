// A fixture that runs hand-built executables on every kind of device.

#ifndef TARRY_RUNTIME_CLIENT_TEST_UTIL_H_
#define TARRY_RUNTIME_CLIENT_TEST_UTIL_H_

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/log/check.h"
#include "gtest/gtest.h"
#include "runtime/client/client.h"
#include "runtime/format/executable.h"
#include "runtime/format/shard_layout.h"

namespace tarry::runtime {

using Sizes = std::vector<int64_t>;

inline std::string ReadFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  CHECK(file) << path;
  return {std::istreambuf_iterator<char>(file), {}};
}

inline std::string SimulatorDirectory() {
  return std::filesystem::absolute("tests/simgpu");
}

inline proto::Address At(proto::Address::Space space, int index = 0,
                         int64_t offset = 0) {
  proto::Address address;
  address.set_space(space);
  address.set_index(index);
  address.set_offset(offset);
  return address;
}

inline proto::Address Parameter(int index, int64_t offset = 0) {
  return At(proto::Address::PARAMETER, index, offset);
}

inline proto::Address Result(int index) {
  return At(proto::Address::RESULT, index);
}

// Split over the devices of one host.
inline proto::Tensor Tensor(proto::DType dtype, const Sizes& sizes,
                            Split split = {}) {
  return ToTensor(dtype, sizes, {.splits = {Split(), split}});
}

inline proto::Step CollectiveStep(proto::Collective::Kind kind,
                                  AxisSet axes = kAllAxes) {
  proto::Step step;
  step.mutable_collective()->set_kind(kind);
  step.mutable_collective()->set_axes(axes.to_ulong());
  return step;
}

// Every device runs `steps`, and nothing is donated.
inline proto::Executable BuildFor(const Client& client,
                                  const std::vector<proto::Tensor>& parameters,
                                  const std::vector<proto::Tensor>& results,
                                  const std::vector<proto::Step>& steps = {}) {
  proto::Executable executable;
  *executable.mutable_target() = client.target();
  executable.mutable_parameters()->Assign(parameters.begin(), parameters.end());
  executable.mutable_results()->Assign(results.begin(), results.end());
  for (int i = 0; i < LocalDevices(client.target()).size; ++i) {
    proto::Program& program = *executable.add_programs();
    program.mutable_steps()->Assign(steps.begin(), steps.end());
    program.set_first_commit_step(program.steps_size());
    program.mutable_donors()->Resize(executable.results_size(), -1);
  }
  return executable;
}

class DeviceTest : public testing::TestWithParam<proto::Hardware::Kind> {
 protected:
  using Arrays = std::vector<std::shared_ptr<Array>>;

  void Open(int device_count, std::optional<int64_t> memory_limit = {},
            bool measures_speeds = false) {
    client_ = *Checked(Client::Create({.kind = GetParam(),
                                       .device_count = device_count,
                                       .memory_limit = memory_limit,
                                       .cuda_library_dir = SimulatorDirectory(),
                                       .measures_speeds = measures_speeds}));
  }

  Client& client() const { return *client_; }
  void Close() { client_.reset(); }

  proto::Executable Build(const std::vector<proto::Tensor>& parameters,
                          const std::vector<proto::Tensor>& results,
                          const std::vector<proto::Step>& steps = {}) const {
    return BuildFor(client(), parameters, results, steps);
  }

  template <typename T>
  std::shared_ptr<Array> Upload(const proto::Tensor& tensor,
                                const std::vector<T>& values) const {
    CHECK_EQ(*DenseBytes(tensor.dtype(), tensor.sizes()),
             std::ssize(values) * int64_t{sizeof(T)});
    return *Checked(client_->Upload(
        {tensor.dtype(), {tensor.sizes().begin(), tensor.sizes().end()}},
        values.data()));
  }

  template <typename T>
  std::vector<T> Download(const std::shared_ptr<Array>& array) const {
    const Client::Download download = client_->StartDownload(array);
    CHECK_OK(Await(*download.event));
    const auto* first = reinterpret_cast<const T*>(download.data.get());
    const size_t count =
        *DenseBytes(array->type().dtype, array->type().sizes) / sizeof(T);
    return {first, first + count};
  }

  Execution Run(const proto::Executable& executable, const Arrays& arguments,
                const std::vector<uint64_t>& scalars = {}) const {
    return *Checked(client_->Execute(*Checked(client_->Load(executable)),
                                     arguments, scalars));
  }

  // The results of an execution that must succeed.
  Arrays Compute(const proto::Executable& executable,
                 const Arrays& arguments) const {
    const Execution execution = Run(executable, arguments);
    CHECK_OK(Await(*execution.event));
    return execution.results;
  }

  static absl::Status Await(Event& event) {
    CHECK(event.Wait(absl::Minutes(2))) << "the queue hangs";
    return event.status();
  }

 private:
  template <typename T>
  static absl::StatusOr<T> Checked(absl::StatusOr<T> value) {
    CHECK_OK(value);
    return value;
  }

  std::unique_ptr<Client> client_;
};

#define TARRY_TEST_ON_EVERY_DEVICE(suite)                           \
  INSTANTIATE_TEST_SUITE_P(                                         \
      Devices, suite,                                               \
      testing::Values(proto::Hardware::CPU, proto::Hardware::CUDA), \
      [](const auto& test) { return proto::Hardware::Kind_Name(test.param); })

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_TEST_UTIL_H_

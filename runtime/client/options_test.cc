#include "runtime/client/options.h"

#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/client/client.h"
#include "runtime/client/test_util.h"
#include "support/routines.h"

namespace tarry::runtime {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pair;
using Variables = std::map<std::string, std::string>;

// There is no driver unless `variables` say where one is.
absl::StatusOr<ClientOptions> Read(Variables variables) {
  variables.emplace("TARRY_CUDA_LIBRARY_DIR", "/nonexistent");
  for (const char* name : {"CPU_NUM_DEVICES", "GPU_NUM_DEVICES",
                           "TARRY_MEMORY_LIMIT", "TARRY_SHARE", "TARRY_SPEEDS",
                           "TARRY_CUDA_LIBRARY_DIR", "CUDA_VISIBLE_DEVICES"}) {
    setenv(name, variables[name].c_str(), 1);
  }
  return OptionsFromEnvironment();
}

std::string ErrorFrom(const Variables& variables) {
  return std::string(Read(variables).status().message());
}

TEST(OptionsTest, DefaultsToOneDeviceOfTheBestKind) {
  const auto cpu = Read({});
  ASSERT_TRUE(cpu.ok());
  EXPECT_EQ(cpu->kind, proto::Hardware::CPU);
  EXPECT_EQ(cpu->device_count, 1);
  const auto gpu = Read({{"TARRY_CUDA_LIBRARY_DIR", SimulatorDirectory()}});
  ASSERT_TRUE(gpu.ok());
  EXPECT_EQ(gpu->kind, proto::Hardware::CUDA);
  EXPECT_EQ(gpu->device_count, 1);
}

TEST(OptionsTest, AskingForTheCpuIgnoresGpus) {
  const auto options = Read({{"CPU_NUM_DEVICES", "3"},
                             {"TARRY_MEMORY_LIMIT", "1000"},
                             {"TARRY_CUDA_LIBRARY_DIR", SimulatorDirectory()}});
  ASSERT_TRUE(options.ok());
  EXPECT_EQ(options->kind, proto::Hardware::CPU);
  EXPECT_EQ(options->device_count, 3);
  EXPECT_EQ(options->memory_limit, 1000);
}

// The first GPU and the number of GPUs. The simulator has five.
std::pair<int, int> ShareOf(const char* share, const char* wanted) {
  const auto options = Read({{"TARRY_SHARE", share},
                             {"GPU_NUM_DEVICES", wanted},
                             {"TARRY_CUDA_LIBRARY_DIR", SimulatorDirectory()}});
  unsetenv("TARRY_SHARE");
  if (!options.ok()) return {-1, 0};
  return {options->first_gpu, options->device_count};
}

TEST(OptionsTest, AShareIsPartOfTheGpus) {
  EXPECT_THAT(ShareOf("1/2", "4"), Pair(2, 2));
  EXPECT_THAT(ShareOf("2/3", "4"), Pair(2, 2));
  EXPECT_THAT(ShareOf("3/4", "2"), Pair(1, 1));
  EXPECT_THAT(ShareOf("1/2", ""), Pair(1, 1));
  EXPECT_THAT(ShareOf("9/10", ""), Pair(4, 1));
  // As if CUDA_VISIBLE_DEVICES hid the other rank's five.
  EXPECT_THAT(ShareOf("1/2", "10"), Pair(0, 5));
  EXPECT_THAT(ShareOf("0/2", "6"), Pair(-1, 0));
}

TEST(OptionsTest, AShareOfTheCpuIsOneDevice) {
  const auto options = Read({{"TARRY_SHARE", "1/2"}, {"CPU_NUM_DEVICES", "4"}});
  ASSERT_TRUE(options.ok());
  EXPECT_EQ(options->device_count, 1);
  EXPECT_EQ(options->core_sharers, 2);
  for (const char* text : {"2", "2/2", "-1/2", "a/b", "0/0", "0/1/2"}) {
    EXPECT_THAT(ErrorFrom({{"TARRY_SHARE", text}}),
                AllOf(HasSubstr("such as 1/4"), HasSubstr(text)));
  }
  unsetenv("TARRY_SHARE");
}

TEST(OptionsTest, TheMemoryLimitTakesUnits) {
  const std::map<std::string, int64_t> sizes = {
      {"8GB", 8'000'000'000},   {" 8 gb ", 8'000'000'000},
      {"8e9", 8'000'000'000},   {"500MiB", 500 << 20},
      {"500Mi", 500 << 20},     {"1.5G", 3 << 29},
      {"0.1kB", 100},           {"64 B", 64},
      {"2t", int64_t{2} << 40}, {"9223372036854775807", INT64_MAX}};
  for (const auto& [text, bytes] : sizes) {
    const auto options = Read({{"TARRY_MEMORY_LIMIT", text}});
    ASSERT_TRUE(options.ok()) << options.status();
    EXPECT_EQ(options->memory_limit, bytes) << text;
  }
  for (const char* text : {"GB", "8iB", "8 GBs", "1,5G", "-2G", "0GB", "50%",
                           "nan", "inf", "1e30GB", " "}) {
    EXPECT_THAT(ErrorFrom({{"TARRY_MEMORY_LIMIT", text}}),
                AllOf(HasSubstr("such as 8GB"), HasSubstr(text)));
  }
}

TEST(OptionsTest, SpeedsMayBeGiven) {
  for (const char* value :
       {"1,2,3", "1,2,3,4,5", "1,2,0,4", "inf,2,3,4", "x"}) {
    EXPECT_THAT(ErrorFrom({{"TARRY_SPEEDS", value}}),
                AllOf(HasSubstr("TARRY_SPEEDS"), HasSubstr(value)));
  }
  const auto client = Client::Create(
      *Read({{"CPU_NUM_DEVICES", "2"}, {"TARRY_SPEEDS", "3e9,2e9,1e9,7e-6"}}));
  ASSERT_TRUE(client.ok());
  EXPECT_EQ((*client)->target().topology().speeds().flops_per_second(), 3e9);
  EXPECT_EQ(
      (*client)->target().topology().speeds().collective_latency_seconds(),
      7e-6);
  const auto speeds = Read({{"TARRY_SPEEDS", "4,3,2,1,6,5"}})->speeds;
  EXPECT_EQ(speeds->network_bytes_per_second(), 6);
  EXPECT_EQ(speeds->network_latency_seconds(), 5);
}

TEST(OptionsTest, ErrorsNameTheVariableAndWhatWasFound) {
  for (const char* name :
       {"CPU_NUM_DEVICES", "GPU_NUM_DEVICES", "TARRY_MEMORY_LIMIT"}) {
    for (const char* value :
         {"abc", "0", "-1", "1.5", "99999999999999999999"}) {
      EXPECT_THAT(ErrorFrom({{name, value}}),
                  AllOf(HasSubstr(name), HasSubstr(value)));
    }
  }
  EXPECT_THAT(ErrorFrom({{"CPU_NUM_DEVICES", "2"}, {"GPU_NUM_DEVICES", "1"}}),
              HasSubstr("both GPU_NUM_DEVICES=1 and CPU_NUM_DEVICES=2"));
  EXPECT_THAT(ErrorFrom({{"GPU_NUM_DEVICES", "4"}}),
              HasSubstr("GPU_NUM_DEVICES=4, but no GPU was found"));
  EXPECT_THAT(ErrorFrom({{"GPU_NUM_DEVICES", "6"},
                         {"TARRY_CUDA_LIBRARY_DIR", SimulatorDirectory()}}),
              HasSubstr("GPU_NUM_DEVICES=6, but only 5 GPUs were found"));
  EXPECT_THAT(ErrorFrom({{"GPU_NUM_DEVICES", "6"},
                         {"CUDA_VISIBLE_DEVICES", "0,1,2,3,4"},
                         {"TARRY_CUDA_LIBRARY_DIR", SimulatorDirectory()}}),
              HasSubstr("found in CUDA_VISIBLE_DEVICES=0,1,2,3,4"));
}

TEST(OptionsTest, OneGpuNeedsOnlyTheDriver) {
  const std::string directory = testing::TempDir() + "/driver_only";
  std::filesystem::create_directory(directory);
  std::filesystem::create_symlink(SimulatorDirectory() + "/libcuda.so.1",
                                  directory + "/libcuda.so.1");
  ClientOptions options{.kind = proto::Hardware::CUDA,
                        .cuda_library_dir = directory};
  const auto client = Client::Create(options);
  ASSERT_TRUE(client.ok()) << client.status();
  EXPECT_THAT(LibraryTypes((*client)->target().hardware(), kMatmul), IsEmpty());
  EXPECT_THAT(LibraryTypes((*client)->target().hardware(), kConvolution),
              IsEmpty());

  options.device_count = 2;
  EXPECT_THAT(Client::Create(options).status().message(),
              AllOf(HasSubstr("needs NCCL"), HasSubstr("libnccl.so.2")));
}

}  // namespace
}  // namespace tarry::runtime

#include "codegen/compiler.h"

#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "mlir/Parser/Parser.h"
#include "runtime/format/executable.h"
#include "support/routines.h"

namespace tarry {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// A linear layer that learns with momentum, behind a check.
constexpr char kTrainingStep[] = R"(
  !t = tensor<64x64xf32>
  func.func @f(%w: !t, %m: !t, %x: !t, %i: tensor<i64>, %ok: tensor<i1>)
      -> (!t {tarry.donor = 0}, !t {tarry.donor = 1}, tensor<i64>) {
    %y = tarry.dot %x, %w : (!t, !t) -> !t
    %xt = tarry.reindex %x {dims = array<i64: 1, 0>} : (!t) -> !t
    %g = tarry.dot %xt, %y : (!t, !t) -> !t
    %m1 = tarry.map add %m, %g : (!t, !t) -> !t
    %w1 = tarry.map sub %w, %m1 : (!t, !t) -> !t
    %c = tarry.check %i, %ok {message = "bad {}"}
        : (tensor<i64>, tensor<i1>) -> tensor<i64>
    return %w1, %m1, %c : !t, !t, tensor<i64>
  })";

absl::StatusOr<Compilation> Compile(const std::string& text,
                                    const std::string& dump_dir = "",
                                    bool gpu = false) {
  Compiler compiler("", dump_dir);
  proto::Target target;
  proto::Hardware& hardware = *target.mutable_hardware();
  hardware.set_kind(gpu ? proto::Hardware::CUDA : proto::Hardware::CPU);
  hardware.set_architecture(gpu ? "sm_90" : "host");
  hardware.set_core_count(1);
  target.mutable_topology()->set_hosts(1);
  target.mutable_topology()->set_devices_per_host(1);
  AddLibrary(hardware, kMatmul, "a library", {{proto::F32}});
  const mlir::ParserConfig unverified(&compiler.context(), false);
  return compiler.Compile(
      mlir::parseSourceString<mlir::ModuleOp>(text, unverified), target);
}

proto::Program ProgramOf(const std::string& text) {
  return Compile(text).value().executable.programs(0);
}

TEST(CompilerTest, ATrainingStepCommitsInOneLastKernel) {
  const proto::Program program = ProgramOf(kTrainingStep);
  EXPECT_THAT(program.donors(), ElementsAre(0, 1, -1));
  EXPECT_EQ(program.checks_size(), 1);
  EXPECT_EQ(program.dot_flops(), 2 * 2 * 64 * 64 * 64);
  EXPECT_EQ(program.arena_bytes(), 2 * 64 * 64 * 4);
  ASSERT_EQ(program.steps_size(), 4);
  EXPECT_EQ(program.first_commit_step(), 3);
  EXPECT_TRUE(program.steps(3).has_launch());
}

TEST(CompilerTest, OnAGpuLikeUpdatesShareALaunchUnlessOneIsRead) {
  const auto compilation = Compile(R"(
    !a = tensor<2048xf32>
    !b = tensor<4x3xf32>
    !c = tensor<16xf32>
    func.func @f(%a: !a, %b: !b, %c: !c)
        -> (!a {tarry.donor = 0}, !b {tarry.donor = 1}, !c {tarry.donor = 2}, !c) {
      %0 = tarry.map neg %a : (!a) -> !a
      %1 = tarry.map neg %b : (!b) -> !b
      %2 = tarry.map neg %c : (!c) -> !c
      %3 = tarry.scan add %2 {dim = 0} : (!c) -> !c
      return %0, %1, %2, %3 : !a, !b, !c, !c
    })",
                                   "", /*gpu=*/true);
  ASSERT_TRUE(compilation.ok()) << compilation.status();
  const auto& steps = compilation->executable.programs(0).steps();
  ASSERT_EQ(steps.size(), 3);
  // Each has its length, and its first block.
  EXPECT_THAT(steps[2].launch().integers(), ElementsAre(2048, 0, 12, 2));
  EXPECT_EQ(steps[2].launch().tasks(), 3);
}

TEST(CompilerTest, NoMemberOfAHorizontalFusionOverwritesWhatAnotherReads) {
  const auto compilation = Compile(R"(
    !v = tensor<7xf32>
    !w = tensor<9xf32>
    func.func @f(%a: !v, %b: !w, %c: !w) -> (!v {tarry.donor = 0}, !v, !w {tarry.donor = 1}, !w) {
      %shared = tarry.scan add %c {dim = 0} : (!w) -> !w
      %part = tarry.slice %shared {offsets = array<i64: 0>, strides = array<i64: 1>, shifted_dims = array<i64>} : (!w) -> !v
      %0 = tarry.map mul %a, %part : (!v, !v) -> !v
      %1 = tarry.map exp %0 : (!v) -> !v
      %2 = tarry.map mul %b, %shared : (!w, !w) -> !w
      %3 = tarry.map exp %2 : (!w) -> !w
      return %0, %1, %2, %3 : !v, !v, !w, !w
    })",
                                   "", /*gpu=*/true);
  ASSERT_TRUE(compilation.ok()) << compilation.status();
  const auto& steps = compilation->executable.programs(0).steps();
  ASSERT_EQ(steps.size(), 2);
  EXPECT_EQ(steps[0].launch().buffers(1).space(), proto::Address::ARENA);
}

TEST(CompilerTest, AMatmulReadsATransposeByStrides) {
  const proto::Program program = ProgramOf(R"(
    func.func @f(%a: tensor<64x128xf32>) -> tensor<128x128xf32> {
      %t = tarry.reindex %a {dims = array<i64: 1, 0>}
          : (tensor<64x128xf32>) -> tensor<128x64xf32>
      %0 = tarry.dot %t, %a
          : (tensor<128x64xf32>, tensor<64x128xf32>) -> tensor<128x128xf32>
      return %0 : tensor<128x128xf32>
    })");
  ASSERT_EQ(program.steps_size(), 1);
  const proto::Step& matmul = program.steps(0);
  EXPECT_THAT(matmul.operands(0).sizes(), ElementsAre(128, 64));
  EXPECT_THAT(matmul.operands(0).strides(), ElementsAre(1, 128));
  EXPECT_EQ(matmul.results(0).address().space(), proto::Address::RESULT);
}

TEST(CompilerTest, ACallUpdatesAnAliasedTemporaryInPlaceAndCopiesAnArgument) {
  const proto::Program program = ProgramOf(R"(
    !t = tensor<8xf32>
    func.func @f(%a: !t) -> (!t, !t {tarry.donor = 0}) {
      %0 = tarry.map neg %a : (!t) -> !t
      %1:2 = tarry.call "update" %0, %a {aliases = array<i64: 0, 1>, parameters = {k = array<i64: 3>}}
          : (!t, !t) -> (!t, !t)
      return %1#0, %1#1 : !t, !t
    })");
  // A routine cannot hold back after a fault, so it gets no donor.
  EXPECT_THAT(program.donors(), ElementsAre(-1, -1));
  ASSERT_EQ(program.steps_size(), 3);
  EXPECT_EQ(ToString(program.steps(0).launch().buffers(1)), "result 0");
  EXPECT_EQ(ToString(program.steps(1).copy().to()), "result 1");
  const proto::Step& call = program.steps(2);
  EXPECT_THAT(ParameterOf(call, "k"), ElementsAre(3));
  EXPECT_EQ(ToString(call.results(0).address()), "result 0");
  EXPECT_EQ(ToString(call.results(1).address()), "result 1");
}

TEST(CompilerTest, CopiesAReturnedArgumentBeforeItIsOverwritten) {
  const proto::Program program = ProgramOf(R"(
    !t = tensor<8xf32>
    func.func @f(%a: !t) -> (!t {tarry.donor = 0}, !t, !t) {
      %0 = tarry.map neg %a : (!t) -> !t
      return %0, %a, %0 : !t, !t, !t
    })");
  ASSERT_EQ(program.steps_size(), 3);
  EXPECT_EQ(program.steps(0).copy().to().index(), 1);
  EXPECT_EQ(program.first_commit_step(), 1);
  EXPECT_EQ(program.steps(2).copy().from().space(), proto::Address::RESULT);
  EXPECT_EQ(program.steps(2).copy().to().index(), 2);
}

TEST(CompilerTest, AScatterCopiesItsInputUnlessThatIsDonated) {
  const auto scatter = [](const std::string& attributes) {
    return ProgramOf(R"(
      !t = tensor<1000xf32>
      func.func @f(%a: !t, %u: tensor<4xf32>, %i: tensor<4xi64>) -> (!t )" +
                     attributes + R"() {
        %0 = tarry.scatter add %a, %u, %i {dims = array<i64: -1>}
            : (!t, tensor<4xf32>, tensor<4xi64>) -> !t
        return %0 : !t
      })");
  };
  EXPECT_EQ(scatter("").steps(0).copy().bytes(), 4000);
  EXPECT_TRUE(scatter("{tarry.donor = 0}").steps(0).has_launch());
}

TEST(CompilerTest, EmptyValuesLaunchNothing) {
  const proto::Program program = ProgramOf(R"(
    !t = tensor<0x3xf32>
    func.func @f(%a: !t) -> (!t {tarry.donor = 0}, !t) {
      %0 = tarry.map neg %a : (!t) -> !t
      return %0, %a : !t, !t
    })");
  EXPECT_EQ(program.steps_size(), 0);
  EXPECT_EQ(program.arena_bytes(), 0);
}

TEST(CompilerTest, RefusesSizesThatOverflow) {
  const absl::Status status = Compile(R"(
    !t = tensor<4294967296x4294967296xf32>
    func.func @f() -> !t {
      %0 = tarry.constant {value = 1.0 : f32} : !t
      return %0 : !t
    })")
                                  .status();
  EXPECT_TRUE(absl::IsResourceExhausted(status));
  EXPECT_THAT(status.message(), HasSubstr("[4294967296, 4294967296]"));
}

TEST(CompilerTest, DumpsEveryStage) {
  const std::string directory = testing::TempDir() + "/stages";
  ASSERT_TRUE(Compile(kTrainingStep, directory).ok());
  std::set<std::string> names;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator(directory)) {
    names.insert(entry.path().filename());
  }
  EXPECT_THAT(names, testing::IsSupersetOf({"0-input.mlir", "3-steps.txt",
                                            "14-fuse.mlir", "16-schedule.mlir",
                                            "17-buffers.txt", "kernels"}));
}

TEST(CompilerTest, AnUnwritableDumpDirectoryIsNamed) {
  const std::string file = testing::TempDir() + "/file";
  std::ofstream(file) << "not a directory";
  EXPECT_THAT(Compile(kTrainingStep, file).status().message(),
              HasSubstr("TARRY_DUMP_DIR"));
}

TEST(CompilerTest, AVerifierErrorBecomesAStatus) {
  const absl::Status status = Compile(R"(
    func.func @f(%a: tensor<2xf32>) -> tensor<3xf32> {
      %0 = tarry.reshape %a : (tensor<2xf32>) -> tensor<3xf32>
      return %0 : tensor<3xf32>
    })",
                                      testing::TempDir() + "/invalid")
                                  .status();
  EXPECT_THAT(status.message(), HasSubstr("must keep the number of elements"));
}

}  // namespace
}  // namespace tarry

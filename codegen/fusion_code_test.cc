// What kernels look like. tests/conformance checks what they compute.

#include "codegen/program/fusion_code.h"

#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "codegen/kernel/lower/lowering.h"
#include "codegen/target.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"
#include "passes/fusion/fusion.h"

namespace tarry {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

constexpr char kBiasAdd[] = R"(
  !t = tensor<4x$Nx32xf32>
  func.func @f(%x: !t, %bias: tensor<32xf32>) -> !t {
    %b = tarry.reindex %bias {dims = array<i64: 2>} : (tensor<32xf32>) -> !t
    %y = tarry.map add %x, %b : (!t, !t) -> !t
    return %y : !t
  })";

constexpr char kTranspose[] = R"(
  !t = tensor<$Nx$Nxf32>
  func.func @f(%x: !t) -> !t {
    %y = tarry.reindex %x {dims = array<i64: 1, 0>} : (!t) -> !t
    return %y : !t
  })";

constexpr char kRowSums[] = R"(
  !t = tensor<2x$Nxf32>
  func.func @f(%x: !t) -> tensor<2xf32> {
    %y = tarry.reduce add %x {dims = array<i64: 1>} : (!t) -> tensor<2xf32>
    return %y : tensor<2xf32>
  })";

// Merges attention heads: a transpose, then a reshape that cuts across it.
constexpr char kMergeHeads[] = R"(
  !t = tensor<$Nx32xf32>
  func.func @f(%x: tensor<4x$Nx8xf32>) -> !t {
    %t = tarry.reindex %x {dims = array<i64: 1, 0, 2>}
        : (tensor<4x$Nx8xf32>) -> tensor<$Nx4x8xf32>
    %r = tarry.reshape %t : (tensor<$Nx4x8xf32>) -> !t
    %y = tarry.map neg %r : (!t) -> !t
    return %y : !t
  })";

class FusionCodeTest : public ::testing::Test {
 protected:
  FusionCodeTest() {
    context_.loadDialect<TarryDialect, mlir::func::FuncDialect>();
    cpu_.mutable_hardware()->set_core_count(2);
    gpu_.mutable_hardware()->set_kind(proto::Hardware::CUDA);
    gpu_.mutable_hardware()->set_architecture("sm_90");
    gpu_.mutable_hardware()->set_core_count(132);
  }

  // The only fusion of `text`, with `size` for $N.
  FusionOp Parse(const char* text, int size) {
    module_ = mlir::parseSourceString<mlir::ModuleOp>(
        absl::StrReplaceAll(text, {{"$N", std::to_string(size)}}), &context_);
    auto function = *module_->getOps<mlir::func::FuncOp>().begin();
    Fuse(function, {});
    return *function.getOps<FusionOp>().begin();
  }

  static std::vector<KernelSource> Sources(FusionOp fusion,
                                           const proto::Target& target,
                                           bool generic, bool commits = false) {
    std::vector<KernelSource> sources;
    proto::Program program;
    FusionCode::Lower(fusion, *BackendFor(target), generic)
        .AppendTo(
            program,
            {.operands = std::vector<proto::Address>(fusion.getNumOperands()),
             .results = std::vector<proto::Address>(fusion.getNumResults()),
             .commits = commits},
            [&](KernelSource source) {
              sources.push_back(std::move(source));
              return 0;
            });
    return sources;
  }

  std::string NameOf(const char* text, int size, bool generic) {
    return Sources(Parse(text, size), cpu_, generic)[0].name;
  }

  std::string Ptx(const char* text, int size, bool commits = false) {
    return Sources(Parse(text, size), gpu_, false, commits)[0]
        .compile({})
        .value();
  }

  mlir::MLIRContext context_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  proto::Target cpu_, gpu_;
};

TEST_F(FusionCodeTest, JoinsLoopsThatWalkTogether) {
  EXPECT_THAT(LowerToKernels(Parse(kBiasAdd, 5))[0].ToString(),
              HasSubstr("extents 20 32,"));
}

TEST_F(FusionCodeTest, CutsLoopsInsteadOfDividing) {
  EXPECT_THAT(LowerToKernels(Parse(kMergeHeads, 5))[0].ToString(),
              AllOf(HasSubstr("extents 5 4 8,"), Not(HasSubstr("div")),
                    Not(HasSubstr("rem"))));
}

TEST_F(FusionCodeTest, OnlyAGenericKernelServesOtherSizes) {
  for (const char* text : {kBiasAdd, kTranspose, kRowSums, kMergeHeads}) {
    EXPECT_EQ(NameOf(text, 33, true), NameOf(text, 64, true)) << text;
    EXPECT_NE(NameOf(text, 33, false), NameOf(text, 64, false)) << text;
  }
}

TEST_F(FusionCodeTest, ALongSumTakesTwoKernels) {
  for (const proto::Target& target : {cpu_, gpu_}) {
    EXPECT_THAT(Sources(Parse(kRowSums, 100), target, false), SizeIs(1));
    EXPECT_THAT(Sources(Parse(kRowSums, 1 << 22), target, false), SizeIs(2));
  }
}

TEST_F(FusionCodeTest, OverwritesOnlyWhatItReadsInPlace) {
  EXPECT_TRUE(FusionCode::Lower(Parse(kBiasAdd, 5), *BackendFor(cpu_), false)
                  .MayOverwrite(0, 0));
  EXPECT_FALSE(FusionCode::Lower(Parse(kTranspose, 8), *BackendFor(cpu_), false)
                   .MayOverwrite(0, 0));
}

TEST_F(FusionCodeTest, ContiguousCudaKernelsMoveSixteenBytes) {
  EXPECT_THAT(Ptx(kBiasAdd, 100),
              AllOf(ContainsRegex("ld.global.(v4.b32|v2.b64)"),
                    ContainsRegex("st.global.(v4.b32|v2.b64)")));
}

TEST_F(FusionCodeTest, CudaRowsShuffleAndTransposesTile) {
  EXPECT_THAT(Ptx(kRowSums, 128), HasSubstr("shfl.sync.bfly"));
  EXPECT_THAT(Ptx(kTranspose, 100),
              AllOf(HasSubstr("st.shared"), HasSubstr("bar.sync")));
}

TEST_F(FusionCodeTest, ACommittingCudaKernelTakesTheFaultRecord) {
  EXPECT_THAT(Ptx(kBiasAdd, 100), Not(HasSubstr("param_3")));
  EXPECT_THAT(Ptx(kBiasAdd, 100, /*commits=*/true), HasSubstr("param_3"));
}

}  // namespace
}  // namespace tarry

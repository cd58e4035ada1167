#include "codegen/buffers.h"

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Parser/Parser.h"

namespace tarry {
namespace {

using ::testing::ElementsAre;

class BuffersTest : public testing::Test {
 protected:
  // The address of each argument and of each op's results. `!t` has 64 bytes. A
  // fusion may write over anything unless it is marked `exclusive`.
  std::vector<std::string> Plan(const std::string& text, int64_t scratch = 0) {
    mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
    context.loadDialect<TarryDialect, mlir::func::FuncDialect>();
    const auto module = mlir::parseSourceString<mlir::ModuleOp>(
        "!t = tensor<4x4xf32>\n" + text, &context);
    if (!module) return {};
    auto function = *module.get().getOps<mlir::func::FuncOp>().begin();
    const BufferPlan plan = *BufferPlan::Create(
        function, {.may_share =
                       [](mlir::OpResult result, mlir::Value) {
                         return !result.getOwner()->hasAttr("exclusive");
                       },
                   .scratch_bytes = [&](FusionOp) { return scratch; }});
    arena_bytes_ = plan.arena_bytes();
    std::vector<std::string> addresses;
    const auto add = [&](mlir::ValueRange values) {
      for (mlir::Value value : values) {
        addresses.push_back(ToString(plan.AddressOf(value)));
      }
    };
    add(function.getArguments());
    for (mlir::Operation& op : function.front()) add(op.getResults());
    return addresses;
  }

  static std::string Fusion(const std::string& operand,
                            bool exclusive = false) {
    return absl::StrCat("tarry.fusion ", operand,
                        exclusive ? " {exclusive, " : " {", R"(
        domain = array<i64: 4, 4>, reduced_dims = array<i64>} : (!t) -> !t {
      ^bb0(%v: !t):
        tarry.yield %v : !t
      })");
  }

  int64_t arena_bytes_ = -1;
};

TEST_F(BuffersTest, ViewsAliasAndKeepTheirStorageAlive) {
  EXPECT_THAT(Plan(R"(
    func.func @f(%x: !t, %s: tensor<f32> {tarry.scalar},
                 %n: tensor<i8> {tarry.scalar}) -> tensor<16xf32> {
      %0 = tarry.dot %x, %x : (!t, !t) -> !t
      %view = tarry.reindex %0 {dims = array<i64: 1, 0>} : (!t) -> !t
      %1 = tarry.dot %x, %x : (!t, !t) -> !t
      %2 = tarry.dot %1, %1 : (!t, !t) -> !t
      %3 = tarry.dot %2, %view : (!t, !t) -> !t
      %4 = tarry.dot %3, %3 : (!t, !t) -> !t
      %flat = tarry.reshape %4 : (!t) -> tensor<16xf32>
      return %flat : tensor<16xf32>
    })"),
              ElementsAre("parameter 0", "scalars+0", "scalars+8", "result 0",
                          "result 0", "arena+0", "arena+64", "arena+0",
                          "result 0", "result 0"));
  EXPECT_EQ(arena_bytes_, 128);
}

TEST_F(BuffersTest, AChainOfFusionsRunsInItsResult) {
  EXPECT_THAT(Plan("func.func @f(%x: !t) -> !t { %0 = " + Fusion("%x") +
                   "%1 = " + Fusion("%0") + "return %1 : !t }"),
              ElementsAre("parameter 0", "result 0", "result 0"));
  EXPECT_EQ(arena_bytes_, 0);
}

// The first value lies in the last result, and is dead before that is written.
TEST_F(BuffersTest, NothingOverwritesALiveOrReturnedValue) {
  EXPECT_THAT(
      Plan("func.func @f(%x: !t) -> (!t, !t, !t) { %0 = " + Fusion("%x") +
           "%1 = " + Fusion("%0") + "%2 = " + Fusion("%0", /*exclusive=*/true) +
           "%3 = " + Fusion("%2") + "return %1, %2, %3 : !t, !t, !t }"),
      ElementsAre("parameter 0", "result 2", "result 0", "result 1",
                  "result 2"));
}

TEST_F(BuffersTest, OnlyTheLastWriterTouchesADonor) {
  EXPECT_THAT(
      Plan("func.func @f(%x: !t) -> (!t, !t {tarry.donor = 0}) {"
           "%0 = " +
           Fusion("%x") + "%1 = " + Fusion("%0") + "return %1, %1 : !t, !t }"),
      ElementsAre("parameter 0", "arena+0", "result 1"));
}

TEST_F(BuffersTest, AllReducesInPlaceUnlessAnOperandIsReadTwice) {
  EXPECT_THAT(Plan(R"(
    func.func @f(%x: !t) -> (!t, !t, !t, !t) {
      %0 = tarry.dot %x, %x : (!t, !t) -> !t
      %1 = tarry.dot %x, %x : (!t, !t) -> !t
      %2:4 = tarry.all_reduce add %x, %0, %1, %1
          : (!t, !t, !t, !t) -> (!t, !t, !t, !t)
      return %2#0, %2#1, %2#2, %2#3 : !t, !t, !t, !t
    })"),
              ElementsAre("parameter 0", "result 1", "arena+0", "result 0",
                          "result 1", "result 2", "result 3"));
}

TEST_F(BuffersTest, ScratchLastsForOneFusion) {
  Plan("func.func @f(%x: !t) -> !t { %0 = " + Fusion("%x") +
           "%1 = " + Fusion("%0", /*exclusive=*/true) + "return %1 : !t }",
       /*scratch=*/100);
  EXPECT_EQ(arena_bytes_, 128 + 64);
}

TEST_F(BuffersTest, EmptyValuesTakeNoMemory) {
  Plan(R"(
    func.func @f(%x: tensor<0xf32>) {
      %0 = tarry.all_reduce add %x : (tensor<0xf32>) -> tensor<0xf32>
      return
    })");
  EXPECT_EQ(arena_bytes_, 0);
}

}  // namespace
}  // namespace tarry

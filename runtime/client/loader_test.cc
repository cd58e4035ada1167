#include "runtime/cpu/loader.h"

#include <cmath>
#include <string>

#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "runtime/client/test_util.h"

namespace tarry::runtime::cpu {
namespace {

using ::testing::HasSubstr;

std::string Object() { return ReadFile("runtime/client/kernels.o"); }

TEST(LoaderTest, LinksConstantsAndLibm) {
  const auto code = LoadFunction(Object(), "mixed");
  ASSERT_TRUE(code.ok()) << code.status();
  const auto mixed = reinterpret_cast<double (*)(double, int)>(code->get());
  EXPECT_DOUBLE_EQ(mixed(2, 1), 0.5 * std::cos(2) + 2 * std::exp(2));
  EXPECT_DOUBLE_EQ(mixed(3, 2), 5 * std::cos(3) + std::exp(3));
}

TEST(LoaderTest, NamesWhatIsMissing) {
  EXPECT_THAT(LoadFunction(Object(), "absent").status().message(),
              HasSubstr("kernel absent: it defines no such function"));
  const std::string renamed = absl::StrReplaceAll(Object(), {{"cos", "qqq"}});
  EXPECT_THAT(LoadFunction(renamed, "mixed").status().message(),
              HasSubstr("unknown symbol qqq"));
}

TEST(LoaderTest, RejectsADamagedObject) {
  const std::string object = Object();
  int rejected = 0;
  for (size_t i = 0; i < object.size(); ++i) {
    EXPECT_FALSE(LoadFunction(object.substr(0, i), "mixed").ok());
    // Damage to the code itself cannot be seen, but none may crash the loader.
    std::string damaged = object;
    damaged[i] = '\xff';
    if (!LoadFunction(damaged, "mixed").ok()) ++rejected;
  }
  EXPECT_GT(rejected, 100);
}

}  // namespace
}  // namespace tarry::runtime::cpu

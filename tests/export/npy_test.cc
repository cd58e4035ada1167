#include "frontend/export/run/npy.h"

#include <cstdio>
#include <random>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "frontend/api/dlpack.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "support/math.h"
#include "tests/export/mutate.h"

namespace tarry::npy {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string File(std::string_view header, std::string_view data,
                 char version = 1) {
  std::string start = {version, 0, static_cast<char>(header.size()), 0};
  start.resize(version == 1 ? 4 : 6);
  return absl::StrCat("\x93NUMPY", start, header, data);
}

absl::StatusOr<Array> Parse(std::string content) {
  std::FILE* file = fmemopen(content.data(), content.size(), "rb");
  // Mutations make some shapes huge.
  absl::StatusOr<Array> array = npy::Parse(file, [](const Array& header) {
    return Product(header.sizes) < 1000 ? absl::OkStatus()
                                        : absl::AbortedError("unwanted");
  });
  std::fclose(file);
  return array;
}

std::string RowMajor(Array& array) {
  const DLTensor tensor = array.tensor();
  const auto dense =
      frontend::dlpack::Densify(&tensor, *frontend::dlpack::TypeOf(&tensor));
  return {reinterpret_cast<const char*>(dense->get()), array.data.size()};
}

TEST(Npy, ReadsTheHeadersOfOtherWriters) {
  for (const std::string_view header :
       {"{'descr': '>i2', 'fortran_order': True, 'shape': (2, 3), }   \n",
        R"({"shape":(2,3,),"fortran_order":True,"descr":">i2"})",
        "{ 'descr' : '>i2' ,\n 'fortran_order': True, 'shape': (2L, 3L)}"}) {
    absl::StatusOr<Array> array = Parse(File(header, "aAbBcCdDeEfF"));
    ASSERT_TRUE(array.ok()) << array.status();
    EXPECT_THAT(array->sizes, ElementsAre(2, 3));
    EXPECT_EQ(RowMajor(*array), "AaCcEeBbDdFf");
  }
}

TEST(Npy, NamesWhatIsWrong) {
  const auto error = [](std::string_view descr, std::string_view shape,
                        char version = 1) {
    return std::string(
        Parse(File(absl::StrCat("{'fortran_order': False, 'descr': ", descr,
                                ", 'shape': ", shape, "}"),
                   "ab", version))
            .status()
            .message());
  };
  EXPECT_EQ(error("'|u1'", "(2,)"), "");
  EXPECT_THAT(error("'|u1'", "(2,)", 4), HasSubstr("version 4.0"));
  EXPECT_THAT(error("'|u1'", "(1,)"), HasSubstr("too long"));
  EXPECT_THAT(error("'|u1'", "(-2,)"), HasSubstr("malformed, near '-2"));
  EXPECT_THAT(error("'|u1'", "(4294967296, 4294967296)"), HasSubstr("large"));
  EXPECT_EQ(error("'|u1'", "(100000, 100000)"), "unwanted");
  EXPECT_THAT(error("'|O'", "(2,)"), HasSubstr("dtype '|O'"));
  EXPECT_THAT(error("[('a', '|u1')]", "(2,)"), HasSubstr("records"));
}

TEST(Npy, FuzzedFilesAreRefusedOrWhole) {
  const std::string seeds[] = {
      File("{'descr': '>f4', 'fortran_order': True, 'shape': (2, 1, 2), }\n",
           "0123456789abcdef"),
      File("{'descr': '|b1', 'fortran_order': False, 'shape': (), }", "1", 2),
      File("{'descr': '<i8', 'fortran_order': True, 'shape': (0, 7)}", "", 3)};
  std::mt19937_64 random(0);
  int accepted = 0;
  for (int round = 0; round < FuzzRounds(100'000); ++round) {
    absl::StatusOr<Array> array = Parse(Mutate(seeds[round % 3], random));
    if (!array.ok() || array->data.empty()) continue;
    ++accepted;
    ASSERT_EQ(array->data.size(),
              Product(array->sizes) * array->dtype.bits / 8);
    const std::string elements = RowMajor(*array);
    const auto again = Parse(HeaderOf(array->tensor()) + elements);
    ASSERT_TRUE(again.ok()) << again.status();
    ASSERT_EQ(again->sizes, array->sizes);
    ASSERT_EQ(again->data, elements);
  }
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace tarry::npy

#include "runtime/cpu/library/sgemm.h"

#include <array>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

#include "gtest/gtest.h"
#include "runtime/cpu/library/packed_matmul.h"

namespace tarry::runtime::cpu {
namespace {

// A batch of small integers, with a gap after each row or column.
struct Sample {
  Sample(int64_t batch, int64_t rows, int64_t columns, bool transposed) {
    const int64_t leading = (transposed ? rows : columns) + 1;
    const int64_t extent = leading * (transposed ? columns : rows);
    for (int64_t size : {batch, rows, columns}) operand.add_sizes(size);
    operand.add_strides(extent);
    operand.add_strides(transposed ? 1 : leading);
    operand.add_strides(transposed ? leading : 1);
    std::minstd_rand random(rows + columns);
    values.resize(batch * extent);
    for (float& value : values) value = static_cast<float>(random() % 5);
  }

  float& At(int64_t matrix, int64_t row, int64_t column) {
    return values[matrix * operand.strides(0) + row * operand.strides(1) +
                  column * operand.strides(2)];
  }
  std::byte* bytes() { return reinterpret_cast<std::byte*>(values.data()); }

  proto::Operand operand;
  std::vector<float> values;
};

using Sizes = std::array<int64_t, 4>;
using Prepare = Thunk (*)(OneDnn&, const Matrix&, const Matrix&, const Matrix&);

void Check(OneDnn& onednn, Prepare prepare, Sizes sizes, int transposed) {
  const auto [batch, m, k, n] = sizes;
  Sample a(batch, m, k, transposed % 2 == 1), b(batch, k, n, transposed > 1);
  Sample actual(batch, m, n, false), expected = actual;
  const Thunk thunk = prepare(onednn, Matrix(a.operand), Matrix(b.operand),
                              Matrix(actual.operand));
  std::vector<float> workspace(thunk.workspace_bytes / sizeof(float), NAN);
  ASSERT_TRUE(thunk
                  .run({{a.bytes(), b.bytes(), actual.bytes()}},
                       reinterpret_cast<std::byte*>(workspace.data()))
                  .ok());
  for (int64_t matrix = 0; matrix < batch; ++matrix) {
    for (int64_t i = 0; i < m * n; ++i) {
      float sum = 0;
      for (int64_t j = 0; j < k; ++j) {
        sum += a.At(matrix, i / n, j) * b.At(matrix, j, i % n);
      }
      expected.At(matrix, i / n, i % n) = sum;
    }
  }
  EXPECT_TRUE(actual.values == expected.values)
      << testing::PrintToString(sizes) << " in order " << transposed;
}

void CheckAll(Prepare prepare, std::initializer_list<Sizes> shapes) {
  for (int threads : {1, 3}) {
    ThreadPool pool(threads);
    OneDnn onednn(pool);
    ASSERT_TRUE(onednn.Start().ok());
    for (const auto& sizes : shapes) {
      for (int transposed = 0; transposed < 4; ++transposed) {
        Check(onednn, prepare, sizes, transposed);
      }
    }
  }
}

TEST(SgemmTest, GivesTheProductHoweverThreadsShareIt) {
  CheckAll(PrepareSgemm, {{1, 5, 7, 3},
                          {7, 60, 70, 65},
                          {1, 1001, 50, 41},
                          {2, 33, 2001, 29},
                          {1, 13, 301, 401},
                          {2, 48, 130, 530},
                          {1, 70, 260, 270},
                          {1, 1, 1500, 1100},
                          {1, 1500, 1100, 1}});
}

TEST(PackedMatmulTest, GivesTheProductWhereverItsEdgesFall) {
  if (!HasIsa(dnnl_cpu_isa_avx2)) GTEST_SKIP() << "The processor lacks AVX2";
  CheckAll(
      [](OneDnn& onednn, const Matrix& lhs, const Matrix& rhs,
         const Matrix& result) {
        return PreparePacked(onednn.pool(), lhs, rhs, result);
      },
      {{1, 1, 1, 1},
       {3, 8, 9, 7},
       {1, 96, 256, 32},
       {2, 51, 300, 25},
       {1, 10, 515, 270},
       {1, 101, 17, 600},
       {1, 200, 40, 1}});
}

}  // namespace
}  // namespace tarry::runtime::cpu

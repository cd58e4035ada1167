#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <set>
#include <vector>

#include "frontend/library/test_util.h"
#include "frontend/record/strided_layout.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace tarry::frontend::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Bytes = std::vector<uint8_t>;

Longs Positions(Ints sizes, Ints strides, int64_t offset) {
  Longs positions = {offset};
  for (size_t d = 0; d < sizes.size(); ++d) {
    Longs next;
    for (int64_t position : positions) {
      for (int64_t i = 0; i < sizes[d]; ++i) {
        next.push_back(position + i * strides[d]);
      }
    }
    positions = next;
  }
  return positions;
}

Longs Positions(const Tensor& t) {
  return Positions(t.sizes, t.strides, t.offset);
}

class RandomViews {
 public:
  int64_t Below(int64_t limit) {
    return static_cast<int64_t>(random_() % limit);
  }

  Longs Shape(int64_t count) {
    Longs shape;
    for (int64_t d = Below(3); d > 0; --d) {
      int64_t size = 1 + Below(6);
      while (count % size != 0) --size;
      shape.push_back(size);
      count /= size;
    }
    shape.push_back(count);
    return shape;
  }

  // A chain of the views that frameworks take, of `count` elements.
  Tensor View(int64_t count) {
    Tensor t = Empty(Shape(count));
    for (int64_t n = Below(4); n > 0 && !t.sizes.empty(); --n) {
      const int64_t a = Below(std::ssize(t.sizes)), b = Below(a + 1);
      const int64_t start = Below(t.sizes[a]);
      switch (Below(7)) {
        case 0:  // Transposes.
          std::swap(t.sizes[a], t.sizes[b]);
          std::swap(t.strides[a], t.strides[b]);
          break;
        case 1:  // Selects.
          t.offset += start * t.strides[a];
          Drop(t, a);
          break;
        case 2:  // Takes a diagonal.
          if (a == b) break;
          t.sizes[b] = std::min(t.sizes[a], t.sizes[b]);
          t.strides[b] += t.strides[a];
          Drop(t, a);
          break;
        case 3:  // Unfolds, or broadcasts.
          t.sizes.push_back(1 + start);
          t.strides.push_back(t.strides[a] * Below(2));
          t.sizes[a] -= start;
          break;
        default: {  // Slices.
          const int64_t step = 1 + Below(3);
          t.offset += start * t.strides[a];
          t.sizes[a] = 1 + Below(CeilDiv(t.sizes[a] - start, step));
          t.strides[a] *= step;
        }
      }
    }
    return t;
  }

 private:
  static void Drop(Tensor& t, int64_t dim) {
    t.sizes.erase(t.sizes.begin() + dim);
    t.strides.erase(t.strides.begin() + dim);
  }

  std::mt19937_64 random_{7};
};

TEST(StridedSliceTest, ReachesTheSameElementsAsTheLayout) {
  RandomViews random;
  int found = 0;
  for (int i = 0; i < 20000; ++i) {
    const int64_t count = 12 * (1 + random.Below(10));
    const Tensor t = random.View(count);
    const auto slice = MatchSlice({t.sizes, t.strides, t.offset},
                                  random.Shape(count), /*diagonals=*/true);
    if (!slice) continue;
    ++found;
    ASSERT_EQ(Product(slice->shape), count);
    Longs strides(t.sizes.size());
    int64_t offset = 0, block = count;
    for (size_t d = 0; d < slice->shape.size(); ++d) {
      ASSERT_LT(slice->starts[d] + (slice->sizes[d] - 1) * slice->steps[d],
                slice->shape[d]);
      block /= slice->shape[d];
      offset += slice->starts[d] * block;
      if (slice->dims[d] >= 0) {
        strides[slice->dims[d]] += slice->steps[d] * block;
      }
    }
    ASSERT_EQ(Positions(t.sizes, strides, offset), Positions(t));
  }
  EXPECT_GT(found, 18000);
}

TEST(StridedSliceTest, KeepsTheDimensionsThatItCan) {
  const Longs sizes = {8, 16, 4, 32}, strides = {16 * 384, 384, 32, 1};
  const auto slice =
      MatchSlice({sizes, strides, 128}, Longs{8 * 16, 384}, true);
  ASSERT_TRUE(slice.has_value());
  EXPECT_THAT(slice.value_or(StridedSlice()).shape, ElementsAre(8, 16, 12, 32));
  EXPECT_THAT(slice.value_or(StridedSlice()).starts, ElementsAre(0, 0, 4, 0));
}

// A storage, and the bytes that it should hold.
struct Modelled {
  Tensor tensor;
  Bytes bytes;

  Bytes Get(const Tensor& view) const {
    Bytes values;
    for (int64_t position : Positions(view)) {
      const auto from = bytes.begin() + position * Width(view.dtype);
      values.insert(values.end(), from, from + Width(view.dtype));
    }
    return values;
  }

  void Set(const Tensor& view, const Bytes& values) {
    const uint8_t* from = values.data();
    for (int64_t position : Positions(view)) {
      std::memcpy(&bytes[position * Width(view.dtype)], from,
                  Width(view.dtype));
      from += Width(view.dtype);
    }
  }
};

Bytes ReadBytes(const Tensor& tensor) {
  Bytes bytes(tensor.count() * Width(tensor.dtype));
  const tarry_view view = tensor.view();
  ExpectOk(tarry_read(&view, bytes.data()));
  return bytes;
}

TEST(ViewTest, RandomProgramsAgreeWithAHostModel) {
  constexpr tarry_dtype kDtypes[] = {TARRY_U8, TARRY_I16, TARRY_F32, TARRY_I64};
  RandomViews random;
  std::vector<Modelled> models;
  models.reserve(2);
  for (int i = 0; i < 2; ++i) models.push_back({Empty({24}), Bytes(192)});
  for (int round = 0; round < 250; ++round) {
    SCOPED_TRACE(round);
    Modelled& model = models[random.Below(2)];
    const tarry_dtype dtype =
        random.Below(4) > 0 ? TARRY_I32 : kDtypes[random.Below(4)];
    Tensor view = random.View(std::ssize(model.bytes) / Width(dtype));
    view.storage = model.tensor.storage;
    view.dtype = dtype;
    const Longs positions = Positions(view);
    const bool writable =
        std::set(positions.begin(), positions.end()).size() == positions.size();
    const int64_t action = random.Below(12);
    Bytes values = model.Get(view);
    if (action == 0) {
      model.bytes.resize(96 * (1 + random.Below(2)) + 3 * random.Below(2));
      ExpectOk(
          tarry_storage_resize(view.storage.get(), std::ssize(model.bytes)));
    } else if (action < 4 && writable) {
      for (uint8_t& value : values) value = random.Below(256);
      const tarry_view target = view.view();
      ExpectOk(tarry_write(&target, values.data()));
      model.Set(view, values);
    } else if (action < 8 && writable && dtype != TARRY_F32) {
      const Tensor mask = Empty(view.sizes, dtype);
      AddScalarInto(mask, {.integer = 5}, mask);
      MapInto("xor", view, mask, view);
      for (size_t i = 0; i < values.size(); i += Width(dtype)) values[i] ^= 5;
      model.Set(view, values);
    } else if (action < 11) {
      const Tensor copy = Empty(view.sizes, dtype);
      Copy(view, copy);
      ASSERT_EQ(ReadBytes(copy), values);
    } else {
      ASSERT_EQ(ReadBytes(view), values);
    }
  }
}

TEST(ViewTest, OffsetsAreRunTimeInputs) {
  const Tensor base = Upload({0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  const auto row = [&](int64_t i) {
    return Download(Plus(Strided(base, {3}, {1}, 3 * i), 100));
  };
  EXPECT_THAT(row(0), ElementsAre(100, 101, 102));
  const int64_t compiled = Metrics().graphs_compiled;
  EXPECT_THAT(row(2), ElementsAre(106, 107, 108));
  EXPECT_EQ(Metrics().graphs_compiled, compiled);
}

TEST(ViewTest, OffsetsThatStartToMoveCostOneCompilation) {
  const Tensor base = Upload({0, 10, 20, 30, 40});
  const auto step = [&](int64_t i, int64_t j) {
    const Tensor sum = Empty({2});
    MapInto("add", Strided(base, {2}, {1}, i), Strided(base, {2}, {1}, j), sum);
    ExpectOk(tarry_mark_step());
    EXPECT_THAT(Download(sum), ElementsAre(10 * (i + j), 10 * (i + j + 2)));
  };
  for (int i = 0; i < 4; ++i) step(1, 2);
  const int64_t compiled = Metrics().graphs_compiled;
  step(3, 2);
  step(0, 1);
  step(1, 2);
  EXPECT_EQ(Metrics().graphs_compiled, compiled + 1);
}

TEST(ViewTest, CopiesAndReadsOfComputedValuesRunNothing) {
  const Tensor base = Upload({1, 2, 3, 4}), bytes = Empty({32}, TARRY_U8);
  const int64_t executions = Metrics().executions;
  Copy({base.storage, TARRY_U8, {32}, {1}}, bytes);
  const Tensor copy = {bytes.storage, TARRY_I64, {2, 2}, {1, 2}};
  EXPECT_THAT(Download(copy), ElementsAre(1, 3, 2, 4));
  EXPECT_THAT(Download(Strided(base, {}, {}, 3)), ElementsAre(4));
  EXPECT_THAT(Download(Empty({2})), ElementsAre(0, 0));
  EXPECT_THAT(Download(Plus(Empty({0, 3}), 1)), ElementsAre());
  EXPECT_EQ(Metrics().executions, executions);

  AddScalarInto(base, {.integer = 1}, base);
  EXPECT_THAT(Download(base), ElementsAre(2, 3, 4, 5));
  EXPECT_THAT(Download(copy), ElementsAre(1, 3, 2, 4));
}

TEST(ViewTest, BooleansLeaveOtherBytesAlone) {
  const Tensor base = Upload({0x0700});
  const Tensor flag = {base.storage, TARRY_BOOL, {1}, {1}};
  const tarry_view view = flag.view();
  const bool value = true;
  ExpectOk(tarry_write(&view, &value));
  EXPECT_THAT(Download(base), ElementsAre(0x0701));
}

TEST(ViewTest, RejectsBadViews) {
  const Tensor base = Upload({1, 2, 3, 4});
  for (const Tensor& view :
       {Strided(base, {2}, {2}, 2), Strided(base, {2}, {-1}, 0),
        Strided(base, {3}, {INT64_MAX}, 0)}) {
    EXPECT_THAT(TryDownload(view).message, HasSubstr("out of bounds"));
  }
  EXPECT_THAT(Outcome(Call({base}, {}, {}, Strided(base, {4}, {0}, 0))).message,
              HasSubstr("overlaps itself"));
  EXPECT_THAT(Outcome(Call({base}, {}, {}, Empty({5}))).message,
              HasSubstr("is not i64[4]"));
  EXPECT_THAT(Download(Plus(Strided(base, {4}, {-1}, 3), 0)),
              ElementsAre(4, 3, 2, 1));
}

}  // namespace
}  // namespace tarry::frontend::test

#include "support/lru_cache.h"

#include <string>

#include "gtest/gtest.h"

namespace tarry {
namespace {

TEST(LruCacheTest, ForgetsTheEntryThatWasUsedLongestAgo) {
  LruCache<std::string, int> cache(2);
  cache["a"] = 1;
  cache["b"] = 2;
  const int* a = cache.Find("a");
  cache["c"] = 3;
  EXPECT_EQ(cache.Find("b"), nullptr);
  EXPECT_EQ(cache.Find("a"), a);
  EXPECT_EQ(cache["a"] + cache["c"], 4);
}

}  // namespace

}  // namespace tarry

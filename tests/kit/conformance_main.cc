// The conformance suite's entry point, which conformance.py calls.

#include "gtest/gtest.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int tarry_conformance_main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}

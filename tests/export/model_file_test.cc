#include <cstring>
#include <fstream>
#include <functional>
#include <iterator>
#include <random>
#include <string>

#include "absl/crc/crc32c.h"
#include "absl/log/globals.h"
#include "gmock/gmock.h"
#include "google/protobuf/unknown_field_set.h"
#include "gtest/gtest.h"
#include "runtime/client/target.h"
#include "runtime/format/file.h"
#include "runtime/format/manifest.h"
#include "tests/export/mutate.h"

namespace tarry::runtime {
namespace {

using ::testing::HasSubstr;

class ModelFile : public testing::Test {
 protected:
  void SetUp() override {
    std::ifstream stream("tests/export/version1.tarry", std::ios::binary);
    file_.assign(std::istreambuf_iterator<char>(stream), {});
    const auto parsed = ParseModel(file_);
    ASSERT_TRUE(parsed.ok()) << parsed.status();
    model_ = *parsed;
    // Mutations should fall on the structure, since code is not looked into.
    for (auto& kernel : *model_.mutable_executable()->mutable_kernels()) {
      kernel.clear_code();
    }
  }

  // The file with another manifest, and checksums that suit it.
  std::string With(const std::string& manifest,
                   uint32_t version = kFormatVersion) const {
    FileHeader header;
    std::memcpy(&header, file_.data(), sizeof(header));
    std::string file = file_.substr(0, header.manifest_offset) + manifest;
    header.version = version;
    header.manifest_bytes = manifest.size();
    header.manifest_checksum = uint32_t(absl::ComputeCrc32c(manifest));
    header.checksum = uint32_t(absl::ComputeCrc32c(
        {reinterpret_cast<char*>(&header), offsetof(FileHeader, checksum)}));
    std::memcpy(file.data(), &header, sizeof(header));
    return file;
  }

  std::string ErrorAfter(const std::function<void(proto::Model&)>& edit) const {
    proto::Model model = model_;
    edit(model);
    return std::string(
        ParseModel(With(model.SerializeAsString())).status().message());
  }

  std::string file_;
  proto::Model model_;
};

TEST_F(ModelFile, EveryTruncationIsFound) {
  for (size_t size = 1; size < file_.size(); ++size) {
    ASSERT_THAT(
        ParseModel(std::string_view(file_).substr(0, size)).status().message(),
        HasSubstr("truncated"));
  }
}

TEST_F(ModelFile, AnyDamageIsFound) {
  for (size_t bit = 0; bit < 8 * sizeof(FileHeader); ++bit) {
    std::string file = file_;
    file[bit / 8] = static_cast<char>(file[bit / 8] ^ (1 << bit % 8));
    ASSERT_THAT(ParseModel(file).status().message(), HasSubstr("damaged"));
  }
  for (const proto::Weight& weight : model_.weights()) {
    std::string file = file_;
    ++file[weight.offset() +
           ((WeightBytes(model_, weight) - 1) | 63)];  // Padding.
    ASSERT_THAT(ParseModel(file).status().message(), HasSubstr("damaged"));
  }
  std::mt19937_64 random(0);
  for (int round = 0; round < FuzzRounds(1000); ++round) {
    const std::string file = Mutate(file_, random);
    ASSERT_EQ(ParseModel(file).ok(), file == file_);
  }
}

TEST_F(ModelFile, WhatALaterReleaseAddsIsRefused) {
  const auto step = [](proto::Model& model) {
    return model.mutable_executable()->mutable_programs(1)->mutable_steps(2);
  };
  EXPECT_EQ(ErrorAfter([](proto::Model&) {}), "");
  EXPECT_THAT(ErrorAfter([&](proto::Model& model) {
                step(model)->mutable_unknown_fields()->AddVarint(999, 1);
              }),
              HasSubstr("newer tarry: this one does not know field 999 of "
                        "tarry.proto.Step"));
  EXPECT_THAT(ErrorAfter([](proto::Model& model) {
                model.mutable_variables(0)->set_dtype(proto::DType(99));
              }),
              HasSubstr("does not know case 99 of tarry.proto.DType"));
}

TEST_F(ModelFile, PartsMustFitTogether) {
  using Edit = void (*)(proto::Model&);
  for (const Edit edit : std::initializer_list<Edit>{
           [](proto::Model& m) { m.mutable_inputs()->RemoveLast(); },
           [](proto::Model& m) { m.mutable_outputs(0)->set_index(-1); },
           [](proto::Model& m) { m.mutable_weights(0)->set_next(0); },
           [](proto::Model& m) { m.mutable_weights(1)->set_offset(INT64_MAX); },
           [](proto::Model& m) { m.mutable_variables(0)->set_offset(1); },
           [](proto::Model& m) {
             auto& program = *m.mutable_executable()->mutable_programs(0);
             for (proto::Step& step : *program.mutable_steps()) {
               if (!step.has_call()) continue;
               step.mutable_operands(0)->set_strides(1, 1L << 62);
             }
           },
           [](proto::Model& m) { m.mutable_executable()->clear_programs(); }}) {
    EXPECT_THAT(ErrorAfter(edit), HasSubstr("malformed"));
  }
}

// Past the checksums, as if the writer had been at fault.
TEST_F(ModelFile, FuzzedManifestsAreRefusedOrSound) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);  // Of bad UTF-8.
  const std::string manifest = model_.SerializeAsString();
  std::mt19937_64 random(1);
  int accepted = 0;
  for (int round = 0; round < FuzzRounds(5000); ++round) {
    const std::string file = With(Mutate(manifest, random));
    const auto model = ParseModel(file);
    if (!model.ok()) continue;
    ++accepted;
    ASSERT_EQ(model->inputs_size() + model->weights_size(),
              model->executable().parameters_size());
    for (const proto::Weight& weight : model->weights()) {
      ASSERT_LE(weight.offset() + WeightBytes(*model, weight),
                std::ssize(file));
    }
  }
  EXPECT_GT(accepted, 0);
}

// Format 1 is read by code of its own, which must be as careful.
TEST_F(ModelFile, FuzzedManifestsOfFormat1AreRefusedOrSound) {
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kFatal);
  FileHeader header;
  std::memcpy(&header, file_.data(), sizeof(header));
  ASSERT_EQ(header.version, 1);
  const std::string manifest = file_.substr(header.manifest_offset);
  std::mt19937_64 random(2);
  int accepted = 0;
  for (int round = 0; round < FuzzRounds(5000); ++round) {
    const auto model =
        ParseModel(With(Mutate(manifest, random), /*version=*/1));
    if (!model.ok()) continue;
    ++accepted;
    ASSERT_EQ(model->inputs_size() + model->weights_size(),
              model->executable().parameters_size());
  }
  EXPECT_GT(accepted, 0);
}

TEST(Target, RunsOnlyOnWhatCoversIt) {
  const auto runs = [](std::string_view wanted, std::string_view present) {
    proto::Executable executable;
    *executable.mutable_target() = *TargetNamed(wanted, 1);
    return CheckCanRun(executable, TargetNamed(present, 1)->hardware()).ok();
  };
  for (const auto& [older, newer] :
       {std::pair("x86-64", "x86-64-v2"), std::pair("x86-64-v3", "x86-64-v4"),
        std::pair("x86-64-v4+avx512bf16", "x86-64-v4+avx512fp16+avx512bf16"),
        std::pair("cuda:sm_86", "cuda:sm_90"),
        std::pair("cuda:sm_90", "cuda:sm_100")}) {
    EXPECT_TRUE(runs(older, newer)) << older;
    EXPECT_TRUE(runs(newer, newer)) << newer;
    EXPECT_FALSE(runs(newer, older)) << newer;
  }
}

}  // namespace
}  // namespace tarry::runtime

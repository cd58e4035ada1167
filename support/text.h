// Formats counts, sizes and op names for messages.

#ifndef TARRY_SUPPORT_TEXT_H_
#define TARRY_SUPPORT_TEXT_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace tarry {

// Such as "1 kernel" or "2 kernels".
inline std::string Counted(int64_t count, std::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

// Such as "add" for "aten::add.Tensor".
inline std::string_view ShortOpName(std::string_view name) {
  if (name.starts_with("aten::")) name.remove_prefix(6);
  return name.substr(0, name.find('.'));
}

// Such as "12 bytes" or "1.5 MiB".
inline std::string InBytes(double bytes) {
  if (bytes < 1024) return Counted(static_cast<int64_t>(bytes), "byte");
  std::string_view prefixes = "KMGTPE";
  for (bytes /= 1024; bytes >= 1024 && prefixes.size() > 1; bytes /= 1024) {
    prefixes.remove_prefix(1);
  }
  return absl::StrFormat("%.1f %ciB", bytes, prefixes.front());
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_TEXT_H_

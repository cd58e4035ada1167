#include "frontend/export/run/npy.h"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "support/math.h"
#include "support/status.h"

namespace tarry::npy {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMaxRank = 64;  // NumPy's own.
constexpr int64_t kHeaderAlignment = 64;
// The most that version 1 can hold. Only record dtypes need a longer header.
constexpr uint32_t kMaxHeaderBytes = 65535;

constexpr struct Kind {
  std::string_view name;
  uint8_t code, bits;
} kKinds[] = {
    {"b1", kDLBool, 8},   {"u1", kDLUInt, 8},   {"i1", kDLInt, 8},
    {"i2", kDLInt, 16},   {"i4", kDLInt, 32},   {"i8", kDLInt, 64},
    {"f2", kDLFloat, 16}, {"f4", kDLFloat, 32}, {"f8", kDLFloat, 64},
};

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The Python dictionary in a file's header.
struct Header {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<std::vector<int64_t>> shape;
};

class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : rest_(text) {}

  absl::StatusOr<Header> Parse() {
    const bool sound =
        Take("{") && TakeItems("}", &HeaderParser::TakeEntry) && Take("");
    if (has_records_) return Invalid("it holds records, not numbers");
    if (!sound || !rest_.empty() || !header_.descr || !header_.fortran_order ||
        !header_.shape) {
      return Invalid("its header is malformed, near '",
                     absl::CHexEscape(rest_.substr(0, 20)), "'");
    }
    return header_;
  }

 private:
  bool Take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    return absl::ConsumePrefix(&rest_, token);
  }

  // Parses items up to `end`, with commas between them and perhaps after the
  // last.
  bool TakeItems(std::string_view end, bool (HeaderParser::*take_item)()) {
    while (!Take(end)) {
      if (!(this->*take_item)()) return false;
      if (!Take(",")) return Take(end);
    }
    return true;
  }

  std::optional<std::string_view> TakeString() {
    for (const std::string_view quote : {"'", "\""}) {
      if (!Take(quote)) continue;
      const std::string_view text = rest_.substr(0, rest_.find(quote));
      rest_.remove_prefix(text.size());
      if (Take(quote)) return text;
    }
    return std::nullopt;
  }

  bool TakeSize() {
    Take("");
    const std::string_view digits =
        rest_.substr(0, rest_.find_first_not_of("0123456789"));
    if (!absl::SimpleAtoi(digits, &header_.shape->emplace_back())) return false;
    rest_.remove_prefix(digits.size());
    Take("L");  // From Python 2.
    return header_.shape->size() <= kMaxRank;
  }

  bool TakeEntry() {
    const std::optional<std::string_view> key = TakeString();
    if (!Take(":")) return false;
    if (key == "descr") {
      has_records_ = Take("[");
      header_.descr = TakeString();
      return !has_records_ && header_.descr;
    }
    if (key == "fortran_order") {
      header_.fortran_order = Take("True");
      return *header_.fortran_order || Take("False");
    }
    header_.shape.emplace();
    return key == "shape" && Take("(") &&
           TakeItems(")", &HeaderParser::TakeSize);
  }

  std::string_view rest_;
  Header header_;
  bool has_records_ = false;
};

std::string LastError() { return std::generic_category().message(errno); }

// The next `count` bytes, or fewer if the file ends first.
absl::StatusOr<std::string> Take(std::FILE* file, int64_t count) {
  constexpr int64_t kPieceBytes = 1 << 20;
  std::string bytes;
  try {
    bytes.reserve(count);
  } catch (const std::exception&) {
    return Invalid("there is no memory for its ", count, " bytes");
  }
  // Reads in pieces, so that a short file touches little of the reserved
  // memory.
  while (std::ssize(bytes) < count && std::feof(file) == 0) {
    const size_t done = bytes.size();
    bytes.resize(std::min<int64_t>(count, done + kPieceBytes));
    bytes.resize(done + std::fread(&bytes[done], 1, bytes.size() - done, file));
    if (std::ferror(file) != 0) return Invalid(LastError());
  }
  return bytes;
}

// Leaves `file` at the elements.
absl::StatusOr<std::string> TakeHeader(std::FILE* file) {
  ASSIGN_OR_RETURN(const std::string magic, Take(file, kMagic.size()));
  if (magic.starts_with("PK")) {
    return Invalid(
        "it is an archive, as from numpy.savez or torch.save; "
        "write one array with numpy.save");
  }
  if (!kMagic.starts_with(magic)) return Invalid("it is not a .npy file");
  const auto take_all = [&](int64_t count) -> absl::StatusOr<std::string> {
    ASSIGN_OR_RETURN(std::string bytes, Take(file, count));
    if (std::ssize(bytes) < count) return Invalid("it is truncated");
    return bytes;
  };
  ASSIGN_OR_RETURN(const std::string version, take_all(2));
  const int major = static_cast<uint8_t>(version[0]);
  const int minor = static_cast<uint8_t>(version[1]);
  if (major < 1 || major > 3 || minor != 0) {
    return Invalid("its format is version ", major, ".", minor,
                   ", and only 1.0, 2.0 and 3.0 are known");
  }
  ASSIGN_OR_RETURN(const std::string field, take_all(major == 1 ? 2 : 4));
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  if (length > kMaxHeaderBytes) {
    return Invalid("its header has ", length, " bytes, and the limit is ",
                   kMaxHeaderBytes);
  }
  return take_all(length);
}

absl::StatusOr<DLDataType> DTypeOf(std::string_view descr) {
  const size_t order = descr.find_first_of("<>|=") == 0 ? 1 : 0;
  const Kind* kind =
      std::ranges::find(kKinds, descr.substr(order), &Kind::name);
  if (kind != std::end(kKinds)) return DLDataType{kind->code, kind->bits, 1};
  return Invalid("its dtype '", absl::CHexEscape(descr),
                 "' is none of bool, uint8, int8 to int64 and float16 to "
                 "float64");
}

// Sets the strides, and returns the size in bytes.
absl::StatusOr<int64_t> LayOut(Array& array, bool fortran_order) {
  const size_t rank = array.sizes.size();
  const int64_t width = array.dtype.bits / 8;
  array.strides.resize(rank);
  int64_t bound = width;
  for (size_t i = 0; i < rank; ++i) {
    const size_t d = fortran_order ? i : rank - 1 - i;
    array.strides[d] = bound / width;
    if (__builtin_mul_overflow(bound, std::max<int64_t>(array.sizes[d], 1),
                               &bound)) {
      return Invalid("its shape is too large");
    }
  }
  return Product(array.sizes) * width;
}

template <typename To, typename From, typename Function>
std::string MapElements(std::string_view from, Function function) {
  std::string to(from.size() / sizeof(From) * sizeof(To), '\0');
  for (size_t i = 0; i < from.size() / sizeof(From); ++i) {
    From element;
    std::memcpy(&element, from.data() + i * sizeof(From), sizeof(From));
    const To mapped = function(element);
    std::memcpy(to.data() + i * sizeof(To), &mapped, sizeof(To));
  }
  return to;
}

uint16_t RoundToBfloat16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
}

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

absl::Status Failure(std::string_view action, const std::string& path,
                     std::string_view cause) {
  return Invalid("cannot ", action, " '", path, "': ", cause);
}

}  // namespace

DLTensor Array::tensor() {
  return {.data = data.data(),
          .device = {kDLCPU, 0},
          .ndim = static_cast<int32_t>(sizes.size()),
          .dtype = dtype,
          .shape = sizes.data(),
          .strides = strides.empty() ? nullptr : strides.data()};
}

absl::StatusOr<Array> Parse(std::FILE* file, HeaderCheck check) {
  ASSIGN_OR_RETURN(const std::string text, TakeHeader(file));
  ASSIGN_OR_RETURN(const Header header, HeaderParser(text).Parse());
  Array array{.sizes = *header.shape};
  ASSIGN_OR_RETURN(array.dtype, DTypeOf(*header.descr));
  ASSIGN_OR_RETURN(const int64_t bytes, LayOut(array, *header.fortran_order));
  RETURN_IF_ERROR(check(array));
  ASSIGN_OR_RETURN(array.data, Take(file, bytes));
  if (std::ssize(array.data) < bytes) {
    return Invalid("it is truncated: its shape needs ", bytes,
                   " bytes, and it has ", array.data.size());
  }
  if (std::fgetc(file) != EOF) {
    return Invalid("it is too long: its shape needs ", bytes,
                   " bytes, and it has more");
  }
  const bool big_endian = header.descr->starts_with('>');
  const int width = array.dtype.bits / 8;
  for (auto at = array.data.begin(); big_endian && at != array.data.end();
       at += width) {
    std::reverse(at, at + width);
  }
  return array;
}

std::string HeaderOf(const DLTensor& tensor) {
  const Kind* kind = std::ranges::find_if(kKinds, [&](const Kind& known) {
    return known.code == tensor.dtype.code && known.bits == tensor.dtype.bits;
  });
  std::string text =
      absl::StrCat("{'descr': '", kind->bits == 8 ? "|" : "<", kind->name,
                   "', 'fortran_order': False, 'shape': (",
                   absl::StrJoin(std::span(tensor.shape, tensor.ndim), ", "),
                   tensor.ndim == 1 ? "," : "", "), }");
  constexpr int64_t kPreamble = kMagic.size() + 4;
  const int64_t length =
      RoundUp(kPreamble + std::ssize(text) + 1, kHeaderAlignment) - kPreamble;
  text.resize(length - 1, ' ');
  const char fields[] = {1, 0, static_cast<char>(length),
                         static_cast<char>(length >> 8)};
  return absl::StrCat(kMagic, std::string_view(fields, 4), text, "\n");
}

Array Narrow(Array array) {
  if (array.dtype.code != kDLFloat || array.dtype.bits != 32) return array;
  array.dtype = {kDLBfloat, 16, 1};
  array.data = MapElements<uint16_t, float>(array.data, RoundToBfloat16);
  return array;
}

Array Widen(const DLTensor& tensor) {
  Array array{tensor.dtype, {tensor.shape, tensor.shape + tensor.ndim}};
  const std::string_view data(static_cast<const char*>(tensor.data),
                              Product(array.sizes) * (tensor.dtype.bits / 8));
  if (tensor.dtype.code != kDLBfloat) {
    array.data = data;
    return array;
  }
  array.dtype = {kDLFloat, 32, 1};
  array.data = MapElements<uint32_t, uint16_t>(
      data, [](uint32_t bits) { return bits << 16; });
  return array;
}

absl::StatusOr<Array> Read(const std::string& path, HeaderCheck check) {
  const File file(std::fopen(path.c_str(), "rb"), std::fclose);
  if (!file) return Failure("read", path, LastError());
  absl::StatusOr<Array> array = Parse(file.get(), check);
  if (!array.ok()) return Failure("read", path, array.status().message());
  return array;
}

absl::Status Write(const DLTensor& tensor, const std::string& path) {
  Array array = Widen(tensor);
  const std::string header = HeaderOf(array.tensor());
  File file(std::fopen(path.c_str(), "wb"), std::fclose);
  const auto put = [&](const std::string& bytes) {
    return std::fwrite(bytes.data(), 1, bytes.size(), file.get()) ==
           bytes.size();
  };
  if (file && put(header) && put(array.data) &&
      std::fclose(file.release()) == 0) {
    return absl::OkStatus();
  }
  return Failure("write", path, LastError());
}

}  // namespace tarry::npy

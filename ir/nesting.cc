#include "ir/nesting.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace tarry {
namespace {

// The deepest nesting of brackets. An alias adds the depth of its definition,
// and each operator of an affine expression adds one. Graphs need under 10.
constexpr int kMaxNesting = 100;
// A chain of aliases that each use the previous one twice grows exponentially.
constexpr int64_t kMaxAliasTokens = 1'000'000;

bool IsWordCharacter(char c) {
  return absl::ascii_isalnum(c) || absl::StrContains("_$.", c);
}

// Splits text as MLIR's lexer does, as far as nesting is concerned.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) {}

  // Empty at the end.
  std::string_view Next() {
    while (true) {
      rest_ = absl::StripLeadingAsciiWhitespace(rest_);
      if (rest_.starts_with("//")) {
        Take(rest_.find_first_of("\n\r"));
      } else if (rest_.starts_with('\0')) {
        Take(1);
      } else {
        return Take(rest_.empty() ? 0 : Length());
      }
    }
  }

  std::string_view Peek() const { return Tokens(*this).Next(); }

 private:
  size_t Length() const {
    const char first = rest_[0];
    size_t end = 1;
    const auto extend = [&](auto belongs) {
      while (end < rest_.size() && belongs(rest_[end])) ++end;
      return end;
    };
    if (rest_.starts_with("->")) return 2;
    if (first == '"') {
      while (end < rest_.size() && rest_[end] != '"') {
        end += rest_[end] == '\\' ? 2 : 1;
      }
      return end + 1;
    }
    // In "2mod", the number ends before the operator.
    if (absl::ascii_isdigit(first)) return extend(absl::ascii_isdigit);
    if (absl::StrContains("#!%^", first)) {
      return extend([](char c) { return IsWordCharacter(c) || c == '-'; });
    }
    return IsWordCharacter(first) ? extend(IsWordCharacter) : 1;
  }

  std::string_view Take(size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
};

// The nesting depth and length of some text, with its aliases expanded.
struct Extent {
  int depth = 0;
  int64_t tokens = 0;
};

// The brackets that are open, and the operators of an affine expression.
class Brackets {
 public:
  int depth() const { return static_cast<int>(open_.size()) + operators_; }
  std::string_view previous() const { return previous_; }

  void Add(std::string_view token) {
    const bool in_affine = !open_.empty() && open_.back().is_affine;
    const char first = token[0];
    if (const size_t kind = kOpeners.find(first); kind != kOpeners.npos) {
      open_.push_back({kClosers[kind], in_affine});
    } else if (first == '<' && !in_affine) {
      open_.push_back({'>', previous_.starts_with("affine_")});
    } else if (!open_.empty() && first == open_.back().closer) {
      open_.pop_back();
    }
    const bool is_operator = token == "+" || token == "-" || token == "*" ||
                             token.ends_with("mod") || token.ends_with("div");
    operators_ = !in_affine || first == ',' ? 0 : operators_ + is_operator;
    previous_ = token;
  }

 private:
  // Within an affine expression, "<" compares.
  static constexpr std::string_view kOpeners = "([{", kClosers = ")]}";

  struct Open {
    char closer;
    bool is_affine;
  };

  std::vector<Open> open_;
  int operators_ = 0;
  std::string_view previous_;
};

bool StartsOperation(std::string_view token, const Tokens& rest) {
  return token == "module" || token[0] == '%' ||
         (absl::ascii_isalpha(token[0]) && absl::StrContains(token, '.')) ||
         (token[0] == '"' && rest.Peek() == "(");
}

absl::Status ErrorAt(std::string_view token, std::string_view text,
                     std::string_view name, std::string_view problem) {
  const std::string_view before = text.substr(0, token.data() - text.data());
  return absl::InvalidArgumentError(
      absl::StrCat(name, ":", std::ranges::count(before, '\n') + 1, ":",
                   before.size() - before.rfind('\n'), ": ", problem));
}

}  // namespace

absl::Status CheckNesting(std::string_view text, std::string_view name) {
  if (text.starts_with("ML\xefR")) {
    return absl::InvalidArgumentError(
        absl::StrCat(name, ": it is MLIR's bytecode, and only text is read"));
  }
  Tokens tokens(text);
  Brackets brackets;
  absl::flat_hash_map<std::string_view, Extent> aliases;
  std::string_view defining;  // An alias, or nothing.
  for (std::string_view token; !(token = tokens.Next()).empty();) {
    const bool is_alias = token[0] == '#' || token[0] == '!';
    if (brackets.depth() == 0 && is_alias && tokens.Peek() == "=") {
      aliases[defining = token] = {};
      continue;
    }
    if (brackets.depth() == 0 && StartsOperation(token, tokens)) defining = {};
    // A function type's result is one level deeper, though it has no bracket.
    const bool is_result = brackets.previous() == "->";
    brackets.Add(token);
    const auto used = is_alias ? aliases.find(token) : aliases.end();
    const Extent inner = used == aliases.end() ? Extent() : used->second;
    const int depth = brackets.depth() + is_result + inner.depth;
    if (depth > kMaxNesting) {
      return ErrorAt(token, text, name,
                     absl::StrCat("the text is nested more than ", kMaxNesting,
                                  " levels deep"));
    }
    if (defining.empty()) continue;
    Extent& extent = aliases[defining];
    extent.depth = std::max(extent.depth, depth);
    extent.tokens += 1 + inner.tokens;
    if (inner.tokens > 0 && extent.tokens > kMaxAliasTokens) {
      return ErrorAt(
          token, text, name,
          absl::StrCat("the alias ", defining, " stands for more than ",
                       kMaxAliasTokens, " tokens"));
    }
  }
  return absl::OkStatus();
}

}  // namespace tarry

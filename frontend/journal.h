// A bounded record of why graphs were cut and compiled.

#ifndef TARRY_FRONTEND_JOURNAL_H_
#define TARRY_FRONTEND_JOURNAL_H_

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

namespace tarry::frontend {

enum class CutReason : uint8_t {
  kRead,
  kSync,
  kStep,
  kLength,
  kUploads,
  kFailure,
};

struct CutSite {
  CutReason reason = CutReason::kSync;
  std::string source_line;

  auto operator<=>(const CutSite&) const = default;
};

class Journal {
 public:
  void NoteCut(const CutSite& site);
  // `what` is a sentence about the graph that was cut at `site`.
  void NoteGraph(const CutSite& site, std::string what,
                 std::vector<std::string> notes = {});

  std::string Report() const;

 private:
  struct Entry {
    CutSite site;
    std::string what;
    std::vector<std::string> notes;
  };

  std::map<CutSite, int64_t> cuts_;
  std::deque<Entry> graphs_;
  int64_t forgotten_graphs_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_JOURNAL_H_

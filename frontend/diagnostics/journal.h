// A bounded record of why graphs were cut and compiled, by place in the
// program.

#ifndef TARRY_FRONTEND_DIAGNOSTICS_JOURNAL_H_
#define TARRY_FRONTEND_DIAGNOSTICS_JOURNAL_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "llvm/ADT/MapVector.h"

namespace tarry::frontend {

enum class CutReason : uint8_t {
  kRead,
  kSync,
  kStep,
  kLength,
  kUploads,
  kRound,
  kFailure,
  kRanks,
};

struct CutSite {
  CutReason reason = CutReason::kSync;
  std::string source_line;

  auto operator<=>(const CutSite&) const = default;
};

// Why a graph had to be compiled.
struct Cause {
  std::string_view kind;  // A literal that follows "because".
  std::string instance;   // An example, or empty.
};

struct CompilationRecord {
  Cause cause;
  std::string_view optimized_because;  // A literal; empty if it is unfused.
  double seconds = 0;
  int64_t kernels_compiled = 0;
  int64_t operations = 0;
  std::vector<std::string> notes;  // The compiler's sentences.
};

class Journal {
 public:
  void NoteCut(const CutSite& site);
  void NoteCompilation(const CutSite& site, CompilationRecord record);
  // `what` is any other sentence about a graph that was cut at `site`.
  void NoteGraph(const CutSite& site, std::string what);

  std::string Report() const;

 private:
  struct Tally {
    std::string_view kind, optimized_because;
    std::string latest_instance;
    int64_t count = 0;
  };

  struct SiteRecord {
    int64_t cuts = 0;
    int64_t compilations = 0;
    int64_t kernels_compiled = 0;
    double seconds = 0;
    std::vector<Tally> causes;
    CompilationRecord latest, latest_optimized;
    std::vector<std::string> remarks;
  };

  SiteRecord& RecordOf(const CutSite& site);
  static void Describe(const CutSite& site, const SiteRecord& at,
                       std::string& text);

  // In the order of their first cuts.
  llvm::MapVector<CutSite, SiteRecord, std::map<CutSite, size_t>> sites_;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_JOURNAL_H_

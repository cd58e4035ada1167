// A bounded record of why graphs were cut and compiled, by place in the
// program.

#ifndef TARRY_FRONTEND_DIAGNOSTICS_JOURNAL_H_
#define TARRY_FRONTEND_DIAGNOSTICS_JOURNAL_H_

#include <cstdint>
#include <map>
#include <optional>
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
  static constexpr std::string_view kNew = "it was new";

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
  std::string memory_note;
  // What keeping to the memory limit costs each run, by the compiler's
  // estimate: in seconds, and as a part of the time with no limit.
  double seconds_lost_to_memory = 0;
  double slowdown = 0;
};

class Journal {
 public:
  // As `tarry_cut_site`.
  struct Costs {
    std::string source_line;
    int64_t reads = 0;
    double read_seconds = 0;
    std::string cause, example;
    int64_t recompilations = 0;
    double recompile_seconds = 0;
    double slowdown = 0, seconds_lost_to_memory = 0;
  };

  static constexpr int64_t kWholeProcess = 0;

  // Each note goes to all blocks that have begun and not ended.
  int64_t BeginBlock();
  void EndBlock(int64_t block);

  void NoteCut(const CutSite& site);
  void NoteCompilation(const CutSite& site, const CompilationRecord& record);
  // `what` is any other sentence about a graph that was cut at `site`.
  void NoteGraph(const CutSite& site, std::string_view what);
  // These enclose each read of a value, whether or not it cuts a graph.
  void BeginRead();
  void EndRead();

  std::string Report(int64_t block = kWholeProcess) const;
  std::vector<Costs> CostsIn(int64_t block) const;

 private:
  struct Tally {
    std::string_view kind, optimized_because;
    std::string latest_instance;
    int64_t count = 0;
    double seconds = 0;
  };

  struct SiteRecord {
    int64_t cuts = 0;
    int64_t compilations = 0;
    int64_t kernels_compiled = 0;
    double seconds = 0;
    double read_seconds = 0;
    std::vector<Tally> causes;
    CompilationRecord latest, latest_optimized;
    std::vector<std::string> remarks;
  };

  // In the order of their first cuts.
  using Sites = llvm::MapVector<CutSite, SiteRecord, std::map<CutSite, size_t>>;

  struct Read {
    int64_t begin = 0;
    double compile_seconds = 0;
    std::optional<CutSite> cut;
  };

  static SiteRecord& RecordOf(Sites& sites, const CutSite& site);
  static void AddCompilation(CompilationRecord record, SiteRecord& at);
  static void Describe(const CutSite& site, const SiteRecord& at,
                       std::string& text);
  const Sites& SitesIn(int64_t block) const;

  std::map<int64_t, Sites> blocks_ = {{kWholeProcess, {}}};
  int64_t latest_block_ = kWholeProcess;
  Read read_;  // The latest.
  int64_t previous_read_end_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_JOURNAL_H_

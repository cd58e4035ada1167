// A timeline in Chrome's JSON format, which Perfetto opens.

#ifndef TARRY_FRONTEND_DIAGNOSTICS_PERFETTO_H_
#define TARRY_FRONTEND_DIAGNOSTICS_PERFETTO_H_

#include <cstdint>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "frontend/diagnostics/activity.h"

namespace tarry::frontend {

// Times are in nanoseconds.
class PerfettoTrace {
 public:
  // With an empty `path` it writes nothing.
  explicit PerfettoTrace(const std::string& path);

  // `activity` must stay where it is until the file is closed.
  void AddSlice(std::string_view track, const Activity& activity, int64_t begin,
                int64_t end);
  // Adds an asynchronous event, which may overlap the slices of `track` and
  // other such events.
  void AddOverlap(std::string_view track, const Activity& activity,
                  int64_t begin, int64_t end);

  absl::Status Close();

 private:
  struct Track {
    int id = 0;
    int64_t events = 0;
  };

  // Null if the track is full.
  const Track* Admit(std::string_view name, int64_t time);
  const std::string& FieldsOf(const Activity& activity);
  void Write(const Track& track, std::string_view fields);

  const std::string path_;
  std::ofstream out_;
  absl::flat_hash_map<std::string, Track> tracks_;
  absl::flat_hash_map<const Activity*, std::string> fields_;
  int64_t overlaps_ = 0;
};

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_DIAGNOSTICS_PERFETTO_H_

// Plans work that has not run, and reports on it.

#ifndef TARRY_FRONTEND_EXPORT_PLAN_REPORT_H_
#define TARRY_FRONTEND_EXPORT_PLAN_REPORT_H_

#include <string>

#include "absl/status/statusor.h"
#include "frontend/api/export_api.h"
#include "frontend/export/plan_sink.h"

namespace tarry::frontend {

struct PlanReport {
  // Points into the report.
  tarry_plan View() const;

  tarry_plan numbers = {};
  std::string memory, notes, speeds, guessed_reads, advice;
};

// Each graph is planned by itself. The tensors that one does not use are taken
// to be split evenly over the devices.
absl::StatusOr<PlanReport> PlanWork(const UnrunWork& work);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXPORT_PLAN_REPORT_H_

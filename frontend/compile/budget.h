// How much of a device's memory a graph may use.
//
//   |<----------------------------- limit ----------------------------->|
//   | other arrays | withheld | margin or workspace | rounding | budget |
//                             |<--------------- usable ---------------->|
//
// A plan is compiled for the budget, and is used for as long as it and its
// workspace are within the usable bytes. So small changes compile nothing.

#ifndef TARRY_FRONTEND_COMPILE_BUDGET_H_
#define TARRY_FRONTEND_COMPILE_BUDGET_H_

#include <cstdint>

#include "frontend/record/graph.h"
#include "runtime/client/client.h"

namespace tarry::frontend {

// What a graph's earlier executions have shown it to need beyond its plans.
struct Overhead {
  int64_t workspace_bytes = 0;
  // After it ran out of memory although its plan fitted.
  int64_t withheld_bytes = 0;
};

struct Room {
  int64_t bytes() const { return limit_bytes - other_bytes; }

  int64_t limit_bytes = 0;
  int64_t other_bytes = 0;  // Of the arrays that are not the graph's arguments.
  int64_t usable_bytes = 0;
  int64_t budget = 0;  // At least 1, since 0 would mean no limit.
};

// A deterministic graph's usable bytes and budget ignore other programs.
Room RoomFor(const runtime::Client::Memory& memory, int64_t argument_bytes,
             const Overhead& overhead, bool deterministic);

// What `graph` would take on one device if it never freed a value.
double MostBytesOf(const Graph& graph);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_COMPILE_BUDGET_H_

// Keeps as expressions the live values that are far larger than what they are
// made from, such as a kernel matrix in a variable or saved for backward.

#ifndef TARRY_FRONTEND_RECORD_KEPT_EXPRESSIONS_H_
#define TARRY_FRONTEND_RECORD_KEPT_EXPRESSIONS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "frontend/record/tape.h"

namespace tarry::frontend {

// Decides whether to store or recompute each such value of `tape`, just before
// the tape is cut. A value that is expensive and reused is stored if it has at
// most `storable_bytes`, and all stored values together at most `room`. Returns
// a sentence for each decision.
std::vector<std::string> KeepExpressions(const Tape& tape,
                                         int64_t storable_bytes, int64_t room);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_KEPT_EXPRESSIONS_H_

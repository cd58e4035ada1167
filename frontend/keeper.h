// Keeps as expressions the live values that are far larger than what they are
// made from, such as a kernel matrix in a variable or saved for backward.

#ifndef TARRY_FRONTEND_KEEPER_H_
#define TARRY_FRONTEND_KEEPER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "frontend/tape.h"

namespace tarry::frontend {

// Decides for each such value that `tape` computes or recalls, just before it
// is cut. One that is dear and reused is stored if it has at most
// `storable_bytes`, and all of them together at most `room`. Returns a sentence
// for each decision.
std::vector<std::string> KeepExpressions(const Tape& tape,
                                         int64_t storable_bytes, int64_t room);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_KEEPER_H_

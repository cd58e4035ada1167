// A rough measure of the time that a call takes.

#ifndef TARRY_FRONTEND_RECORD_INSTRUCTIONS_H_
#define TARRY_FRONTEND_RECORD_INSTRUCTIONS_H_

#include "frontend/record/function.h"

namespace tarry::frontend {

// In the units of support/recompute.h. Moving data counts for nothing.
double InstructionsOf(const Function& function);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_RECORD_INSTRUCTIONS_H_

// A file's manifest, for people.

#ifndef TARRY_FRONTEND_EXPORT_INSPECT_H_
#define TARRY_FRONTEND_EXPORT_INSPECT_H_

#include <string>

#include "runtime/format/model.pb.h"

namespace tarry::frontend {

std::string Inspect(const proto::Model& model);

}  // namespace tarry::frontend

#endif  // TARRY_FRONTEND_EXPORT_INSPECT_H_

// Turns the manifest of a file of format 1 into the current form.

#ifndef TARRY_RUNTIME_FORMAT_FORMAT1_H_
#define TARRY_RUNTIME_FORMAT_FORMAT1_H_

#include "runtime/format/format1.pb.h"
#include "runtime/format/model.pb.h"

namespace tarry::runtime {

// Checks nothing: what is malformed in `old` is malformed in the result.
proto::Model Upgrade(const proto::format1::Model& old);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_FORMAT_FORMAT1_H_

// The kinds of each op in ops.td, for code that knows ops only by name.

#ifndef TARRY_IR_OP_TABLE_H_
#define TARRY_IR_OP_TABLE_H_

#include <string_view>

namespace tarry {

// Each member says whether the op has the interface of that name.
struct OpKinds {
  bool primitive = false;
  bool movement = false;
  bool view = false;
  bool recomputable = false;
  bool contraction = false;
  bool call = false;
  bool collective = false;
};

// `name` is such as "reshape". An unknown op is of no kind.
OpKinds KindsOf(std::string_view name);

}  // namespace tarry

#endif  // TARRY_IR_OP_TABLE_H_

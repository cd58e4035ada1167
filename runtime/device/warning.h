// Tells the user when a device has to do without a fast path.

#ifndef TARRY_RUNTIME_DEVICE_WARNING_H_
#define TARRY_RUNTIME_DEVICE_WARNING_H_

#include <string_view>

namespace tarry::runtime {

// Prints "tarry: `what`: `cause`", unless this process has said `what` before.
void WarnOnce(std::string_view what, std::string_view cause);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_DEVICE_WARNING_H_

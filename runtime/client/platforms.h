// The kinds of device. Only this module knows which there are.

#ifndef TARRY_RUNTIME_CLIENT_PLATFORMS_H_
#define TARRY_RUNTIME_CLIENT_PLATFORMS_H_

#include <span>
#include <string>
#include <vector>

#include "runtime/device/platform.h"

namespace tarry::runtime {

// A program uses the first of these that its machine has.
std::span<const proto::Hardware::Kind> KindsByPreference();

const Platform& PlatformOf(proto::Hardware::Kind kind);

// Names the devices of all processes, such as "cpu:0" and "cuda:3".
std::vector<std::string> DeviceNames(const ClientOptions& options);

}  // namespace tarry::runtime

#endif  // TARRY_RUNTIME_CLIENT_PLATFORMS_H_

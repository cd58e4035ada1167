// Tells one build of tarry from another.

#ifndef TARRY_SUPPORT_BUILD_ID_H_
#define TARRY_SUPPORT_BUILD_ID_H_

#include <elf.h>

#include <span>
#include <string>

#include "support/math.h"

// The linker's name for the start of the binary that holds this code.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" __attribute__((visibility("hidden"))) const Elf64_Ehdr __ehdr_start;

namespace tarry {

// The linker's hash of this binary, or nothing if it left none.
inline std::string BuildId() {
  const char* image = reinterpret_cast<const char*>(&__ehdr_start);
  const std::span segments(
      reinterpret_cast<const Elf64_Phdr*>(image + __ehdr_start.e_phoff),
      __ehdr_start.e_phnum);
  for (const Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_NOTE || segment.p_align != 4) continue;
    // Notes lie in the first loaded segment, at their offsets in the file.
    const char* next = image + segment.p_offset;
    for (const char* end = next + segment.p_filesz; next < end;) {
      const auto* note = reinterpret_cast<const Elf64_Nhdr*>(next);
      const char* value = next + sizeof(*note) + RoundUp(note->n_namesz, 4);
      if (note->n_type == NT_GNU_BUILD_ID) return {value, note->n_descsz};
      next = value + RoundUp(note->n_descsz, 4);
    }
  }
  return "";
}

}  // namespace tarry

#endif  // TARRY_SUPPORT_BUILD_ID_H_

#include "runtime/cpu/loader.h"

#include <dlfcn.h>
#include <elf.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "support/status.h"

namespace tarry::runtime::cpu {
namespace {

constexpr uint64_t kPageBytes = 4096;

// Each symbol has a stub within reach of 32-bit offsets: a PLT jump, and the
// GOT entry that the jump goes through.
struct Stub {
  uint8_t jump[8] = {0xff, 0x25, 2, 0, 0, 0, 0xcc, 0xcc};  // jmp *2(%rip)
  uint64_t address = 0;
};

absl::StatusOr<std::string_view> Slice(std::string_view bytes, uint64_t offset,
                                       uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    return InvalidArgument("it is truncated");
  }
  return bytes.substr(offset, size);
}

// Copies, since the object need not be aligned.
template <typename T>
absl::StatusOr<std::vector<T>> ReadTable(std::string_view object,
                                         uint64_t offset, uint64_t size) {
  ASSIGN_OR_RETURN(const std::string_view bytes, Slice(object, offset, size));
  std::vector<T> table(size / sizeof(T));
  bytes.copy(reinterpret_cast<char*>(table.data()), table.size() * sizeof(T));
  return table;
}

void* FindInSystem(const std::string& name) {
  // A handle also searches what the library depends on, libc included.
  static void* const libm = dlopen("libm.so.6", RTLD_NOW | RTLD_LOCAL);
  void* address = dlsym(libm, name.c_str());
  return address != nullptr ? address : dlsym(RTLD_DEFAULT, name.c_str());
}

class Linker {
 public:
  explicit Linker(std::string_view object) : object_(object) {}

  absl::StatusOr<std::shared_ptr<void>> Link(std::string_view name) {
    RETURN_IF_ERROR(ReadTables());
    RETURN_IF_ERROR(MapSections());
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type == SHT_RELA) RETURN_IF_ERROR(Relocate(section));
    }
    if (mprotect(image_.get(), image_bytes_, PROT_READ | PROT_EXEC) != 0) {
      return absl::ErrnoToStatus(errno, "it cannot be made executable");
    }
    for (const Elf64_Sym& symbol : symbols_) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && NameOf(symbol) == name) {
        ASSIGN_OR_RETURN(void* function, AddressOf(symbol));
        return std::shared_ptr<void>(image_, function);
      }
    }
    return InvalidArgument("it defines no such function");
  }

 private:
  absl::Status ReadTables() {
    ASSIGN_OR_RETURN(const auto headers,
                     ReadTable<Elf64_Ehdr>(object_, 0, sizeof(Elf64_Ehdr)));
    const Elf64_Ehdr& header = headers[0];
    if (!object_.starts_with(ELFMAG) || header.e_type != ET_REL ||
        header.e_ident[EI_CLASS] != ELFCLASS64 ||
        header.e_machine != EM_X86_64) {
      return InvalidArgument("it is not a relocatable x86-64 ELF object");
    }
    ASSIGN_OR_RETURN(
        sections_, ReadTable<Elf64_Shdr>(object_, header.e_shoff,
                                         header.e_shnum * sizeof(Elf64_Shdr)));
    const auto table =
        std::ranges::find(sections_, SHT_SYMTAB, &Elf64_Shdr::sh_type);
    if (table == sections_.end() || table->sh_link >= sections_.size()) {
      return InvalidArgument("it has no symbols");
    }
    ASSIGN_OR_RETURN(symbols_, ReadTable<Elf64_Sym>(object_, table->sh_offset,
                                                    table->sh_size));
    ASSIGN_OR_RETURN(names_, Contents(sections_[table->sh_link]));
    return absl::OkStatus();
  }

  // The stubs come first, and then each section that is needed at run time.
  absl::Status MapSections() {
    image_bytes_ = symbols_.size() * sizeof(Stub);
    offsets_.resize(sections_.size());
    for (size_t i = 0; i < sections_.size(); ++i) {
      const Elf64_Shdr& section = sections_[i];
      if ((section.sh_flags & SHF_ALLOC) == 0 || section.sh_size == 0) continue;
      if (section.sh_type == SHT_NOBITS || section.sh_addralign > kPageBytes) {
        return InvalidArgument("it has variables, or is aligned beyond a page");
      }
      RETURN_IF_ERROR(Contents(section).status());
      const uint64_t alignment = std::max<uint64_t>(section.sh_addralign, 1);
      image_bytes_ += -image_bytes_ % alignment;
      offsets_[i] = image_bytes_;
      image_bytes_ += section.sh_size;
    }

    void* image = mmap(nullptr, image_bytes_, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (image == MAP_FAILED) {
      return absl::ErrnoToStatus(errno, "it cannot be mapped");
    }
    image_.reset(static_cast<char*>(image),
                 [bytes = image_bytes_](char* p) { munmap(p, bytes); });
    for (size_t i = 0; i < sections_.size(); ++i) {
      if (char* start = SectionStart(i)) {
        object_.copy(start, sections_[i].sh_size, sections_[i].sh_offset);
      }
    }
    return absl::OkStatus();
  }

  absl::Status Relocate(const Elf64_Shdr& table) {
    char* start = SectionStart(table.sh_info);
    if (start == nullptr) return absl::OkStatus();
    const uint64_t size = sections_[table.sh_info].sh_size;
    ASSIGN_OR_RETURN(
        const auto relocations,
        ReadTable<Elf64_Rela>(object_, table.sh_offset, table.sh_size));
    for (const Elf64_Rela& relocation : relocations) {
      const uint32_t type = ELF64_R_TYPE(relocation.r_info);
      const uint64_t width =
          type == R_X86_64_64 || type == R_X86_64_PC64 ? 8 : 4;
      RETURN_IF_ERROR(
          Slice({start, size}, relocation.r_offset, width).status());
      char* place = start + relocation.r_offset;
      ASSIGN_OR_RETURN(uint64_t value,
                       Target(type, ELF64_R_SYM(relocation.r_info)));
      value += relocation.r_addend;
      if (type != R_X86_64_64) value -= reinterpret_cast<uint64_t>(place);
      if (width == 4 && !std::in_range<int32_t>(static_cast<int64_t>(value))) {
        return InvalidArgument("a relocation is out of reach");
      }
      std::memcpy(place, &value, width);
    }
    return absl::OkStatus();
  }

  // The address that a relocation of `type` against symbol `index` refers to.
  absl::StatusOr<uint64_t> Target(uint32_t type, uint64_t index) {
    if (index >= symbols_.size()) return InvalidArgument("a symbol is missing");
    ASSIGN_OR_RETURN(void* address, AddressOf(symbols_[index]));
    Stub* stub = new (image_.get() + index * sizeof(Stub))
        Stub{.address = reinterpret_cast<uint64_t>(address)};
    switch (type) {
      case R_X86_64_64:
      case R_X86_64_PC64:
      case R_X86_64_PC32:
        return stub->address;
      case R_X86_64_PLT32:
        return symbols_[index].st_shndx == SHN_UNDEF
                   ? reinterpret_cast<uint64_t>(stub->jump)
                   : stub->address;
      case R_X86_64_GOTPCREL:
      case R_X86_64_GOTPCRELX:
      case R_X86_64_REX_GOTPCRELX:
        return reinterpret_cast<uint64_t>(&stub->address);
      default:
        return InvalidArgument("relocation type ", type, " is not supported");
    }
  }

  absl::StatusOr<void*> AddressOf(const Elf64_Sym& symbol) const {
    if (symbol.st_shndx == SHN_UNDEF) {
      if (void* found = FindInSystem(std::string(NameOf(symbol)))) return found;
      return InvalidArgument("it needs the unknown symbol ", NameOf(symbol));
    }
    char* start = SectionStart(symbol.st_shndx);
    if (start == nullptr ||
        symbol.st_value > sections_[symbol.st_shndx].sh_size) {
      return InvalidArgument("a symbol lies outside its code and constants");
    }
    return start + symbol.st_value;
  }

  // Null for a section that is not mapped.
  char* SectionStart(size_t index) const {
    if (index >= offsets_.size() || !offsets_[index]) return nullptr;
    return image_.get() + *offsets_[index];
  }

  absl::StatusOr<std::string_view> Contents(const Elf64_Shdr& section) const {
    return Slice(object_, section.sh_offset, section.sh_size);
  }

  std::string_view NameOf(const Elf64_Sym& symbol) const {
    const std::string_view rest =
        names_.substr(std::min<size_t>(symbol.st_name, names_.size()));
    return rest.substr(0, rest.find('\0'));
  }

  const std::string_view object_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<Elf64_Sym> symbols_;
  std::string_view names_;
  std::vector<std::optional<uint64_t>> offsets_;
  std::shared_ptr<char> image_;
  uint64_t image_bytes_ = 0;
};

}  // namespace

absl::StatusOr<std::shared_ptr<void>> LoadFunction(std::string_view object,
                                                   std::string_view name) {
  auto function = Linker(object).Link(name);
  if (function.ok()) return function;
  return WithPrefix(function.status(), "cannot load kernel ", name, ": ");
}

}  // namespace tarry::runtime::cpu

// The device's printf.
#include <cstdio>
#include <cstring>

#include "tests/gpusim/device/block.h"
#include "tests/gpusim/device/decoder.h"
#include "tests/gpusim/device/memory.h"
#include "tests/gpusim/report.h"

namespace gpusim {
namespace {

// One thread's view of local and global memory.
struct Reader {
  Warp& warp;
  unsigned lane;

  template <typename T>
  T read(uint64_t address) const {
    const Program& program = warp.block.grid.program;
    const uint64_t offset = address - kLocalWindow;
    const bool local = offset < program.local_bytes && sizeof(T) <= program.local_bytes - offset;
    const std::byte* at = local ? &warp.local[lane * program.local_bytes + offset]
                                : memory().access(program.name, address, sizeof(T), Access::kRead);
    T value;
    std::memcpy(&value, at, sizeof value);
    return value;
  }

  // The next of the arguments, each of which is aligned to its size.
  template <typename T>
  T next(uint64_t& address) const {
    address = (address + 2 * sizeof(T) - 1) / sizeof(T) * sizeof(T);
    return read<T>(address - sizeof(T));
  }

  std::string text(uint64_t address) const {
    std::string result;
    while (const char c = read<char>(address++)) result += c;
    return result;
  }
};

std::string convert(const std::string& specifier, const Reader& reader, uint64_t& arguments) {
  const char* pattern = specifier.c_str();
  const auto has = [&](const char* letters) { return std::strpbrk(pattern, letters) != nullptr; };
  if (specifier == "%%") return "%";
  if (has("*n")) fault("printf: not modelled: " + specifier);
  if (has("s")) return format(pattern, reader.text(reader.next<uint64_t>(arguments)).c_str());
  if (has("aAeEfFgG")) return format(pattern, reader.next<double>(arguments));
  if (has("lpz")) return format(pattern, reader.next<uint64_t>(arguments));
  return format(pattern, reader.next<uint32_t>(arguments));
}

// The sources are the addresses of vprintf's two parameters.
void print(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_lanes(lanes, [&](unsigned lane) {
    const Reader reader{warp, lane};
    const auto parameter = [&](int i) {
      return reader.read<uint64_t>(warp[instruction.sources[i]].get<uint64_t>(lane));
    };
    const std::string pattern = reader.text(parameter(0));
    uint64_t arguments = parameter(1);
    std::string output;
    for (size_t at = 0; at < pattern.size(); ++at) {
      const size_t end =
          pattern[at] == '%' ? pattern.find_first_of("%aAcdeEfFgGinopsuxX", at + 1) : pattern.npos;
      if (end == pattern.npos) {
        output += pattern[at];
      } else {
        output += convert(pattern.substr(at, end + 1 - at), reader, arguments);
        at = end;
      }
    }
    std::fputs(output.c_str(), stdout);
  });
}

}  // namespace

void emit_printf(Decoder& d, const std::vector<ptx::Operand>& arguments) {
  d.emit(print, kNoSlot, {d.slot(arguments.at(0)), d.slot(arguments.at(1))});
}

}  // namespace gpusim

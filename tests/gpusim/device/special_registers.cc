#include "tests/gpusim/device/block.h"
#include "tests/gpusim/device/decoder.h"
#include "tests/gpusim/device/limits.h"

namespace gpusim {
namespace {

const Launch& launch(const Warp& warp) { return warp.block.grid.launch; }

template <uint32_t Extent::* kAxis>
uint64_t thread_index(const Warp& warp, unsigned lane) {
  return position_in(launch(warp).block, warp.thread(lane)).*kAxis;
}

template <uint32_t Extent::* kAxis>
uint64_t block_index(const Warp& warp, unsigned) {
  return warp.block.position.*kAxis;
}

template <Extent Launch::* kLevel, uint32_t Extent::* kAxis>
uint64_t size_of(const Warp& warp, unsigned) {
  return launch(warp).*kLevel.*kAxis;
}

uint64_t lanes_below(unsigned lane) { return (uint64_t{1} << lane) - 1; }

constexpr std::pair<std::string_view, SpecialRegister> kSpecialRegisters[] = {
    {"%tid.x", thread_index<&Extent::x>},
    {"%tid.y", thread_index<&Extent::y>},
    {"%tid.z", thread_index<&Extent::z>},
    {"%ctaid.x", block_index<&Extent::x>},
    {"%ctaid.y", block_index<&Extent::y>},
    {"%ctaid.z", block_index<&Extent::z>},
    {"%ntid.x", size_of<&Launch::block, &Extent::x>},
    {"%ntid.y", size_of<&Launch::block, &Extent::y>},
    {"%ntid.z", size_of<&Launch::block, &Extent::z>},
    {"%nctaid.x", size_of<&Launch::grid, &Extent::x>},
    {"%nctaid.y", size_of<&Launch::grid, &Extent::y>},
    {"%nctaid.z", size_of<&Launch::grid, &Extent::z>},
    {"%laneid", [](const Warp&, unsigned lane) -> uint64_t { return lane; }},
    {"%warpid", [](const Warp& warp, unsigned) -> uint64_t { return warp.index; }},
    {"%lanemask_eq", [](const Warp&, unsigned lane) { return uint64_t{1} << lane; }},
    {"%lanemask_lt", [](const Warp&, unsigned lane) { return lanes_below(lane); }},
    {"%lanemask_le", [](const Warp&, unsigned lane) { return lanes_below(lane + 1); }},
    {"%lanemask_ge", [](const Warp&, unsigned lane) { return ~lanes_below(lane); }},
    {"%lanemask_gt", [](const Warp&, unsigned lane) { return ~lanes_below(lane + 1); }},
    {"%nsmid", [](const Warp&, unsigned) -> uint64_t { return kMultiprocessors; }},
    {"%smid",
     [](const Warp& warp, unsigned) -> uint64_t {
       return warp.block.position.x % kMultiprocessors;
     }},
    {"%dynamic_smem_size",
     [](const Warp& warp, unsigned) { return launch(warp).dynamic_shared_bytes; }},
};

}  // namespace

SpecialRegister find_special_register(std::string_view name) {
  for (const auto& [known, value] : kSpecialRegisters) {
    if (known == name) return value;
  }
  return nullptr;
}

}  // namespace gpusim

// Single instructions at their edges, with answers from the PTX manual. The PTX is loaded as text,
// so on a real GPU the same table checks gpusim's reading of the manual.
#include <string>

#include "tests/gpusim/tests/support.h"

namespace gpusim {
namespace {

// Registers h1-h3, r1-r3 and d1-d3 hold the operands at 16, 32 and 64 bits. The code writes one of
// h0, r0, d0 and p0.
struct Case {
  const char* code;
  uint64_t expected;
  uint64_t operands[3];
};

constexpr uint64_t kOne = 0x3f800000, kTwo = 0x40000000, kThree = 0x40400000, kNan = 0x7fffffff;
constexpr uint64_t kSign = 0x80000000, kOnes = 0xffffffff, kAllOnes = ~uint64_t{0};

const Case kCases[] = {
    {"add.s32 r0, r1, r2", kSign, {0x7fffffff, 1}},
    {"add.sat.s32 r0, r1, r2", 0x7fffffff, {0x7fffffff, 1}},
    {"add.s64 d0, d1, d2", 0x100000000, {kOnes, 1}},
    {"add.cc.u32 r3, r1, r2; addc.u32 r0, 5, 0", 6, {kOnes, 1}},
    {"sub.cc.u32 r3, r1, r2; subc.u32 r0, 5, 0", 4, {0, 1}},
    {"mul.hi.s32 r0, r1, r2", kOnes, {kOnes, 2}},
    {"mul.hi.u32 r0, r1, r2", 1, {kOnes, 2}},
    {"mul.hi.u64 d0, d1, d2", kAllOnes - 1, {kAllOnes, kAllOnes}},
    {"mul.wide.s32 d0, r1, r2", kAllOnes - 5, {kOnes - 1, 3}},
    {"mul.wide.u16 r0, h1, h2", 0xfffe0001, {0xffff, 0xffff}},
    {"mad.lo.s32 r0, r1, r2, r3", 17, {3, 4, 5}},
    {"mad.wide.u32 d0, r1, r2, d3", 0x200000000, {kOnes, 2, 2}},
    {"div.s32 r0, r1, r2", kOnes - 2, {kOnes - 6, 2}},
    {"rem.s32 r0, r1, r2", kOnes, {kOnes - 6, 2}},
    {"div.u64 d0, d1, d2", 0x5555555555555555, {kAllOnes, 3}},
    {"abs.s32 r0, r1", kSign, {kSign}},
    {"min.s16 h0, h1, h2", 0x8000, {0x8000, 1}},
    {"min.u16 h0, h1, h2", 1, {0x8000, 1}},
    {"dp4a.s32.u32 r0, r1, r2, r3", 7, {0x01ff, 0x0205, 10}},
    {"shl.b32 r0, r1, r2", 0, {1, 32}},
    {"shr.s32 r0, r1, r2", kOnes, {kSign, 40}},
    {"shr.u64 d0, d1, r2", 1, {kAllOnes, 63}},
    {"shr.s16 h0, h1, r2", 0xf800, {0x8000, 4}},
    {"shf.l.wrap.b32 r0, r1, r2, r3", 0x23456789, {0x9abcdef0, 0x12345678, 36}},
    {"shf.r.clamp.b32 r0, r1, r2, r3", 0x12345678, {0x9abcdef0, 0x12345678, 36}},
    {"bfe.s32 r0, r1, r2, r3", kOnes - 7, {0x80, 4, 4}},
    {"bfe.u32 r0, r1, r2, r3", 0xf, {kOnes, 28, 8}},
    {"bfi.b32 r0, r1, r2, 8, 4", 0xfffff5ff, {0x35, kOnes}},
    {"bfind.s32 r0, r1", kOnes, {kOnes}},
    {"bfind.shiftamt.u32 r0, r1", 27, {0x10}},
    {"bmsk.clamp.b32 r0, r1, r2", 0xf0000000, {28, 40}},
    {"brev.b32 r0, r1", 0xc0000000, {3}},
    {"clz.b64 r0, d1", 64, {0}},
    {"popc.b64 r0, d1", 64, {kAllOnes}},
    {"prmt.b32 r0, r1, r2, r3", 0xff440011, {0x80221100, 0x77665544, 0xb401}},
    {"lop3.b32 r0, r1, r2, r3, 0xca", 0xac, {0xf0, 0xaa, 0xcc}},
    {"mov.b64 d0, {r2, r1}", 0x100000002, {1, 2}},
    {"setp.lt.s32 p0, r1, r2", 1, {kOnes, 0}},
    {"setp.lt.u32 p0, r1, r2", 0, {kOnes, 0}},
    {"setp.ne.f32 p0, r1, r2", 0, {kNan, kOne}},
    {"setp.neu.f32 p0, r1, r2", 1, {kNan, kOne}},
    {"setp.eq.f32 p0, r1, r2", 1, {kSign, 0}},
    {"setp.gt.f16 p0, h1, h2", 1, {0x3c00, 0xc000}},
    {"setp.eq.u32 p1, r1, 1; selp.b64 d0, d2, d3, p1", kAllOnes, {0, 5, kAllOnes}},
    {"setp.eq.u32 p1, r1, 1; @p1 mov.b32 r0, 1; @!p1 add.s32 r0, r0, 2", 2, {0}},
    {"add.rn.f32 r0, r1, r2", kOne, {kOne, 0x33800000}},
    {"add.rp.f32 r0, r1, r2", kOne + 1, {kOne, 0x33800000}},
    {"add.ftz.f32 r0, r1, r2", 0, {1, 1}},
    {"add.sat.f32 r0, r1, r2", kOne, {kOne, kTwo}},
    {"sub.f32 r0, r1, r2", kNan, {0x7f800000, 0x7f800000}},
    {"fma.rn.f32 r0, r1, r1, r2", 0x28800000, {kOne + 1, 0xbf800002}},
    {"div.rn.f32 r0, r1, r2", 0x3eaaaaab, {kOne, kThree}},
    {"div.rz.f32 r0, r1, r2", 0x3eaaaaaa, {kOne, kThree}},
    {"sqrt.rn.f64 d0, d1", 0x3ff6a09e667f3bcd, {0x4000000000000000}},
    {"max.f32 r0, r1, r2", kOne, {kNan, kOne}},
    {"max.NaN.f32 r0, r1, r2", kNan, {0x7fc00000, kOne}},
    {"min.f32 r0, r1, r2", kSign, {0, kSign}},
    {"copysign.f32 r0, r1, r2", kSign | kTwo, {kSign, kTwo}},
    {"add.f16 h0, h1, h2", 0x7c00, {0x7bff, 0x4c00}},
    {"mul.f16x2 r0, r1, r2", 0x46000001, {0x40000002, 0x42003800}},
    {"fma.rn.bf16 h0, h1, h1, h2", 0x3880, {0x3f81, 0xbf82}},
    {"cvt.rn.f16.f32 h0, r1", 0x3c00, {0x3f801000}},
    {"cvt.rn.f16.f32 h0, r1", 0x3c02, {0x3f803000}},
    {"cvt.rz.f16.f32 h0, r1", 0x7bff, {0x49742400}},
    {"cvt.f32.f16 r0, h1", 0x33800000, {1}},
    {"cvt.rn.bf16x2.f32 r0, r1, r2", 0x3f804000, {kOne, kTwo}},
    {"cvt.rzi.s32.f32 r0, r1", 0, {kNan}},
    {"cvt.rzi.s32.f32 r0, r1", 0x7fffffff, {0x4f800000}},
    {"cvt.rzi.u32.f32 r0, r1", 0, {kSign | kTwo}},
    {"cvt.rni.s32.f32 r0, r1", 2, {0x40200000}},
    {"cvt.rmi.f32.f32 r0, r1", kSign | kThree, {0xc0200000}},
    {"cvt.rn.f32.u64 r0, d1", 0x5f000001, {0x8000008000000001}},
    {"cvt.rn.f32.f64 r0, d1", 0x7f800000, {0x7fe0000000000000}},
    {"cvt.s64.s32 d0, r1", kAllOnes, {kOnes}},
    {"cvt.s32.s8 r0, r1", kOnes - 127, {0x180}},
    {"cvt.sat.u8.s32 r0, r1", 255, {300}},
    {"st.shared.b32 [cell], r1; ld.shared.s8 r0, [cell+1]", kOnes - 1, {0xfe00}},
    {"st.shared.b32 [cell], r1; atom.shared.inc.u32 r3, [cell], r2; ld.shared.b32 r0, [cell]",
     0,
     {7, 7}},
    {"st.shared.b32 [cell], r1; atom.shared.cas.b32 r1, [cell], r2, r3; ld.shared.b32 r0, [cell]",
     9,
     {7, 7, 9}},
};

uint64_t run(const Case& test, uint64_t* result) {
  const std::string text = R"(.version 8.0
    .target sm_90
    .address_size 64
    .visible .entry test(.param .u64 out, .param .align 8 .b8 in[24]) {
      .reg .b16 h<4>; .reg .b32 r<4>; .reg .b64 d<4>; .reg .pred p<2>;
      .shared .align 8 .b8 cell[8];
      ld.param.b64 d1, [in];  ld.param.b64 d2, [in+8]; ld.param.b64 d3, [in+16];
      cvt.u32.u64 r1, d1; cvt.u32.u64 r2, d2; cvt.u32.u64 r3, d3;
      cvt.u16.u64 h1, d1; cvt.u16.u64 h2, d2; cvt.u16.u64 h3, d3;
      mov.b16 h0, 0; mov.b32 r0, 0; mov.b64 d0, 0; setp.ne.u32 p0, r0, 0;
      )" + std::string(test.code) +
                           R"(;
      cvt.u64.u16 d1, h0; or.b64 d0, d0, d1;
      cvt.u64.u32 d1, r0; or.b64 d0, d0, d1;
      @p0 mov.b64 d0, 1;
      ld.param.u64 d1, [out]; st.b64 [d1], d0;
      ret;
    })";
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  ok(cudaLibraryLoadData(&library, text.c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  ok(cudaLibraryGetKernel(&kernel, library, "test"));
  void* arguments[] = {static_cast<void*>(&result), const_cast<uint64_t*>(test.operands)};
  ok(cudaLaunchKernel(kernel, 1, 1, arguments, 0, nullptr));
  const uint64_t value = download(result, 1)[0];
  ok(cudaLibraryUnload(library));
  return value;
}

TEST(Instructions, GiveTheManualsAnswers) {
  auto* result = allocate<uint64_t>(1);
  for (const Case& test : kCases) EXPECT_EQ(run(test, result), test.expected) << test.code;
}

TEST(Instructions, ThatAreNotModelledAreReported) {
  GPUSIM_REQUIRE();
  expect_fault("not modelled: the opcode tex", [] { run({"tex.1d r0, r1"}, nullptr); });
  expect_fault("not modelled: the modifier .odd", [] { run({"add.odd.s32 r0, r1, r2"}, nullptr); });
}

}  // namespace
}  // namespace gpusim

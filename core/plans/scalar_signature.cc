#include "core/plans/scalar_signature.h"

#include <algorithm>

#include "core/errors.h"

namespace winnow {
namespace {

// The unsigned type of the same size, where there is one.
DType bits_of(DType type) {
  for (const DType bits : {DType::kUint8, DType::kUint16, DType::kUint32, DType::kUint64})
    if (dtype_size(bits) == dtype_size(type)) return bits;
  return type;
}

// Whether the op gives the same bits when it reads its operands as unsigned.
bool reads_only_bits(ScalarOp op, DType type) {
  using enum ScalarOp;
  if (op == kWhere) return true;
  if (type == DType::kBool) return op != kNot;
  constexpr ScalarOp kSignBlind[] = {kNot, kNeg,       kEqual, kAnd, kOr,
                                     kXor, kShiftLeft, kAdd,   kSub, kMul};
  return !is_floating(type) && std::count(std::begin(kSignBlind), std::end(kSignBlind), op) != 0;
}

}  // namespace

ScalarSignature signature_of(const ElementwisePlan& plan) {
  const DType first = plan.operands.front().type;
  const bool as_bits = reads_only_bits(plan.op, first);
  ScalarSignature signature{plan.op, plan.type};
  for (std::size_t k = 0; k < plan.operands.size(); ++k)
    signature.operands[k] = as_bits ? bits_of(plan.operands[k].type) : plan.operands[k].type;

  if (plan.op != ScalarOp::kCast) {
    if (as_bits && plan.op != ScalarOp::kEqual) signature.result = bits_of(plan.type);
  } else if (!is_floating(first) && is_one_of(IntegerTypes{}, plan.type)) {
    signature.result = bits_of(plan.type);
  }
  return signature;
}

int index_of(const ScalarSignature& signature) {
  for (int index = 0; index < kScalarSignatures.size(); ++index)
    if (kScalarSignatures[index] == signature) return index;
  throw_unsupported_type(signature.operands[0]);
}

}  // namespace winnow

// One application of an op to facts. It is a pure function, so equal calls share an outcome, and a
// shape program can repeat it for other lengths.
#pragma once

#include "backend/executor/cpu_call.h"
#include "backend/schedule/segment_recorder.h"
#include "backend/trace/facts.h"

namespace winnow {

// All that decides a call's outcome, but for its step and its operands' facts.
struct CallTerms {
  enum class Action : uint8_t {
    kFold,    // Computes a step on the spot, from known values and sizes.
    kRecord,  // Records a step's launches.

    // The executor's own work, on one operand.
    kWriteSizes,    // Puts its sizes in a buffer.
    kWriteExtents,  // Puts its actual shape at `binding`.
    kCopy,          // Copies it to `binding`, or with none to scratch.
    kPack,          // Copies only its actual bytes to the host, if that is worth a launch.
  };

  struct Operand {
    int same_buffer_as = 0;  // The first operand that shares its buffer, which may be itself.
    bool overwritable = false;
    bool is_state = false;  // It lies in the caller's memory.

    bool operator==(const Operand&) const = default;
  };

  Action action;
  int64_t max_fold_bytes = 0;
  int first_count = 0;    // The slot that new_count would give.
  int shared_count = -1;  // The slot that count_for_sum is to give, if not a new one.
  std::vector<Operand> operands;
  int binding = -1;
  int alignment = kVectorBytes;  // Of the memory at `binding`.

  bool operator==(const CallTerms&) const = default;
};

struct Outcome {
  enum class Kind : uint8_t {
    kDone,
    kRefused,    // It cannot be folded, or for `reason` has to run on the CPU.
    kNeedsMore,  // The elements of operand `needed`, or with none the counts.
  };

  // A task that saves, in buffer `log`, what the next ones overwrite of an operand.
  struct Save {
    int task;
    int32_t log;
    int operand;

    bool operator==(const Save&) const = default;
  };

  Kind kind = Kind::kDone;
  std::string reason;
  int needed = -1;

  std::vector<Facts> results;
  std::vector<int32_t> result_buffers;  // -1 for one that has none. Empty after a fold.

  // Its buffers are the run's state, then one for each operand, and then its own.
  Segment work;
  int counts = 0;
  Shape addends;  // Of its count, if that is a sum.
  std::optional<Save> save;

  // For each operand: whether its elements mattered, and whether it must be on the device.
  std::vector<bool> read;
  std::vector<bool> on_device;
};

inline int32_t operand_buffer(int operand) { return Segment::kStateBuffer + 1 + operand; }

// `step` is null for the executor's own work.
Outcome evaluate_call(const Step* step, const CallTerms& terms, Operands operands,
                      const LaunchLimits& limits, const CpuResources& cpu);

// Whether a call that gave `outcome` for operands `a` would give it for `b` too.
bool serves(const Outcome& outcome, Operands a, Operands b);

// Whether one can take the other's place in a segment: they may differ in lengths and arguments,
// but not in their tasks and buffers.
bool same_structure(const Outcome& a, const Outcome& b, const Recorder& recorder);

// A value of a shape program, and its facts as they were traced.
struct Symbol {
  int number = -1;                     // -1 for a constant.
  std::shared_ptr<const Facts> facts;  // Null for an input that is left out.
};

struct Call {
  std::shared_ptr<const Step> step;
  CallTerms terms;
  std::vector<Symbol> operands;
  std::shared_ptr<const Outcome> outcome;  // As it was traced.

  int number;
  int first_result;  // Its results' symbols are numbered from this one.
  int kin;           // The number of the first call that had the same outcome.
};

}  // namespace winnow

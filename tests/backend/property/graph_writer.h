// Writes a model node by node, and knows enough of each value to find it a fitting use.
#pragma once

#include <map>
#include <set>

#include "tests/backend/property/random_graph.h"

namespace winnow::test::property {

// The length of an axis. Where it depends on the data, `most` bounds it and `symbol` is not 0.
struct Length {
  int64_t most;
  int symbol = 0;

  bool is_known() const { return symbol == 0; }
  bool operator==(const Length&) const = default;
};
using Lengths = std::vector<Length>;

int64_t most_elements(const Lengths& shape);

// `shape` with its axes [first, end) replaced.
Lengths spliced(Lengths shape, int64_t first, int64_t end, const Lengths& replacement);

struct Wire {
  std::string name = "\"\"";  // By default, an input that is left out.
  DType type = DType::kUndefined;
  Lengths shape;

  int64_t rank() const { return std::ssize(shape); }
};

class GraphWriter {
 public:
  using Draw = std::function<Tensor(Dice&, DType, const Extents&)>;

  explicit GraphWriter(Dice& dice) : dice_(dice) {}

  // A length that the next node to have it in its shape decides.
  Length unknown(int64_t most) { return {most, ++symbols_}; }

  // A length that each set of inputs gives anew, as that of an input with a free axis.
  Length free_length(int64_t most);

  // A new input, at times a misaligned view, cut down to the shape's actual lengths.
  Wire input(DType type, const Lengths& shape, const Draw& draw);

  // A scalar input that is drawn as 0.
  Wire index_input();

  Wire constant(const Extents& extents, const Extents& values);
  Wire list(const Extents& values) { return constant({std::ssize(values)}, values); }
  Wire real(float value);

  // The lengths as an int64 list.
  Wire sizes(const Lengths& shape);

  // `op` includes its attributes. The outputs come without names, and are given back with them.
  std::vector<Wire> node(const std::string& op, const std::vector<Wire>& inputs,
                         std::vector<Wire> outputs);
  Wire node(const std::string& op, const std::vector<Wire>& inputs, DType type, Lengths shape);

  Wire cast(const Wire& x, DType type);

  void output(const Wire& wire, bool exact);
  bool is_read(const Wire& wire) const { return read_.contains(wire.name); }

  RandomGraph finish() &&;

 private:
  struct Source {
    Wire wire;
    int64_t axis;
  };

  std::string fresh() { return "v" + std::to_string(names_++); }
  Wire size(const Length& length);

  Dice& dice_;
  RandomGraph graph_;
  int names_ = 0;
  int symbols_ = 0;
  std::map<int, Source> sources_;  // For each symbol.
  std::set<std::string> read_;
  std::vector<std::string> inputs_, outputs_, constants_;
  std::string nodes_;
};

}  // namespace winnow::test::property

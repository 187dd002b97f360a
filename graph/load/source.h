// A model as its file spells it, free of protobuf: values go by name, and nothing is checked yet.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/ir.h"

namespace winnow {

struct SourceGraph;

struct SourceAttribute {
  Attribute plain;                           // Its name, and its value unless one below is set.
  std::shared_ptr<const SourceGraph> graph;  // A body.
  std::string reference;                     // In a function: the attribute of the call to use.
};

struct SourceNode {
  std::string name;
  std::string op;
  std::string domain;
  std::string overload;
  std::vector<std::string> inputs;  // An empty name is left out.
  std::vector<std::string> outputs;
  std::vector<SourceAttribute> attributes;
};

struct SourceGraph {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<NamedValue> initializers;
  std::vector<SourceNode> nodes;
  std::vector<std::string> outer_names;  // What it reads from enclosing graphs, at any depth.
};

// The version imported for each domain.
using Opsets = std::map<std::string, int>;

struct SourceFunction {
  std::string name;
  std::string domain;
  std::string overload;
  Opsets opsets;
  std::vector<SourceAttribute> defaults;
  SourceGraph body;
};

struct SourceModel {
  Opsets opsets;
  SourceGraph graph;
  std::vector<SourceFunction> functions;

  // Before version 4 every initializer had to be listed as an input, so that means nothing.
  bool lists_every_initializer = false;
};

// Puts the nodes in an order that runs, keeping the file's where it does, and sets outer_names.
// Bodies must be in order already. Throws InvalidModel on a cycle or a name defined twice.
void put_in_order(SourceGraph& graph);

// Its own name, or one made from its op and first output.
std::string display_name(const SourceNode& node);

}  // namespace winnow

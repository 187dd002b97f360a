#include "backend/trace/describe_segment.h"

#include "backend/executor/program.h"

namespace winnow {

PlannedSegment describe_segment(const Schedule& schedule, const Step* waiter,
                                std::string_view reason) {
  const Segment& segment = schedule.segment;
  PlannedSegment described{.arena_bytes = schedule.arena_bytes,
                           .wait_node = waiter != nullptr ? waiter->node->name : "",
                           .wait_reason = std::string(reason)};
  for (const BufferSpec& buffer : segment.buffers)
    if (buffer.uploaded() && !buffer.name.empty())
      described.uploads.push_back({std::string(buffer.name), buffer.bytes});
  for (const Task& task : segment.tasks) {
    std::vector<std::string> nodes;
    for (const int step : task.steps) nodes.push_back(segment.steps[step]->node->name);
    for (const Launch& launch : task.launches) described.launches.push_back({launch.name, nodes});
  }
  for (const Download& download : segment.downloads)
    described.downloads.push_back({std::string(download.name), download.bytes});
  return described;
}

}  // namespace winnow

// What the server tells Prometheus.
#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <winnow/session.h>

namespace server {

class Metrics {
 public:
  void count_request(const std::string& model, int status, double seconds) {
    static const std::vector<double> kBuckets = {1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03,
                                                 0.1,  0.3,  1,    3,    10,   30};
    requests_.Add({{"model", model}, {"code", std::to_string(status)}}).Increment();
    seconds_.Add({{"model", model}}, kBuckets).Observe(seconds);
  }

  void set_load(int admitted, int running) {
    load_.Add({{"state", "running"}}).Set(running);
    load_.Add({{"state", "waiting"}}).Set(std::max(admitted - running, 0));
  }

  void set_memory(const std::string& model, const winnow::MemoryStats& memory) {
    memory_.Add({{"model", model}, {"where", "host"}})
        .Set(static_cast<double>(memory.host_used_bytes + memory.host_cached_bytes));
    memory_.Add({{"model", model}, {"where", "device"}})
        .Set(static_cast<double>(memory.device.reserved_bytes));
  }

  std::string text() const { return prometheus::TextSerializer().Serialize(registry_.Collect()); }

 private:
  template <typename Builder>
  auto add(Builder builder, const char* name, const char* help)
      -> decltype(builder.Register(std::declval<prometheus::Registry&>())) {
    return builder.Name(name).Help(help).Register(registry_);
  }

  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& requests_ =
      add(prometheus::BuildCounter(), "winnow_requests_total", "Inference requests, by status");
  prometheus::Family<prometheus::Histogram>& seconds_ =
      add(prometheus::BuildHistogram(), "winnow_request_seconds", "From headers to answer");
  prometheus::Family<prometheus::Gauge>& load_ =
      add(prometheus::BuildGauge(), "winnow_requests_in_flight", "Admitted and not yet answered");
  prometheus::Family<prometheus::Gauge>& memory_ =
      add(prometheus::BuildGauge(), "winnow_memory_bytes", "What a model's session holds");
};

}  // namespace server

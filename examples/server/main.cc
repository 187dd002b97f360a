// An HTTP server for the Open Inference Protocol (KServe v2). See docs/serving.md.
#include <CLI/CLI.hpp>
#include <iostream>

#include "server.h"

int main(int argc, char** argv) try {
  server::Settings settings;
  CLI::App app("Serves ONNX models over the Open Inference Protocol (KServe v2)");
  app.option_defaults()->always_capture_default();
  app.add_option("MODEL", settings.models, "Each is served under its file's stem")->required();
  app.add_option("--host", settings.host, "The address to listen on");
  app.add_option("--port", settings.port, "0 takes a free one")->check(CLI::Range(0, 65535));
  app.add_option("--device", settings.session.device, "auto, cpu, cuda or cuda:N");
  app.add_option("--threads", settings.session.threads,
                 "For CPU kernels; 0 is one for each usable core");
  app.add_flag("--tf32", settings.session.tf32,
               "Let the GPU's convolutions and products round floats to TF32");
  app.add_flag("--map-weights", settings.session.map_weights,
               "Map external weights; changing their file meanwhile can then crash the server");
  app.add_option("--workers", settings.workers, "Runs at once")->check(CLI::Range(1, 1024));
  app.add_option("--queue", settings.queue, "Requests that may wait")->check(CLI::Range(0, 4096));
  app.add_option("--max-body", settings.max_body_bytes, "Of a request, such as 8MiB")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::PositiveNumber.description(""));
  app.add_option("--timeout", settings.timeout_seconds,
                 "Seconds for a request's upload, wait and run")
      ->check(CLI::Range(0.001, 1e6));
  CLI11_PARSE(app, argc, argv);

  settings.session.log = [](winnow::LogLevel level, std::string_view message) {
    if (level != winnow::LogLevel::kDebug) std::cerr << std::string(message) + '\n';
  };
  server::serve(settings);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "example_server: " << error.what() << '\n';
  return 1;
}

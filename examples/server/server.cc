#include "server.h"

#include <fmt/format.h>

#include <charconv>
#include <csignal>
#include <filesystem>
#include <thread>

#include "http_server.h"
#include "metrics.h"
#include "places.h"
#include "protocol.h"

namespace server {
namespace {

using httplib::Request;
using httplib::Response;
using Seconds = std::chrono::duration<double>;

constexpr const char* kJson = "application/json";
constexpr const char* kJsonBytesHeader = "Inference-Header-Content-Length";

// Each connection takes a thread. These answer probes and refusals while the queue is full.
constexpr int kSpareThreads = 32;

Clock::duration timeout_of(const Settings& settings) {
  return duration_cast<Clock::duration>(Seconds(settings.timeout_seconds));
}

struct Refusal : std::runtime_error {
  Refusal(int code, const std::string& message) : std::runtime_error(message), status(code) {}
  int status;
};

int status_for(const std::exception& error) {
  if (const auto* refusal = dynamic_cast<const Refusal*>(&error)) return refusal->status;
  if (dynamic_cast<const winnow::InvalidArgument*>(&error)) return 400;
  if (dynamic_cast<const winnow::LimitExceeded*>(&error)) return 413;
  if (dynamic_cast<const winnow::ResourceExhausted*>(&error)) return 503;
  if (dynamic_cast<const winnow::Cancelled*>(&error)) return 504;
  return 500;
}

void answer_with(const std::exception& error, Response& response) {
  response.status = status_for(error);
  response.set_content(error_body(error.what()), kJson);
}

struct Model {
  std::string name;
  winnow::Session session;
  std::string metadata;
};

class Service {
 public:
  explicit Service(const Settings& settings)
      : settings_(settings),
        admitted_(settings.workers + settings.queue),
        running_(settings.workers) {
    for (const std::string& path : settings.models) {
      const std::string name = std::filesystem::path(path).stem();
      if (models_.contains(name)) throw std::runtime_error("two models are named '" + name + "'");
      const winnow::Session session(path, settings.session);
      models_.emplace(name, Model{name, session, model_metadata(name, session)});
    }
  }

  void add_routes(httplib::Server& http) {
    http.Get("/v2", [](const Request&, Response& r) { r.set_content(server_metadata(), kJson); });
    http.Get("/v2/health/live", [this](const Request&, Response& r) {
      expect_live();
      r.set_content(R"({"live":true})", kJson);
    });
    http.Get("/v2/health/ready", [this](const Request&, Response& r) {
      expect_ready();
      r.set_content(R"({"ready":true})", kJson);
    });
    http.Get("/metrics", [this](const Request&, Response& r) { report_metrics(r); });
    for (const std::string path : {"/v2/models/:model", "/v2/models/:model/versions/:version"}) {
      http.Get(path, [this](const Request& request, Response& r) {
        r.set_content(model_for(request).metadata, kJson);
      });
      http.Get(path + "/ready", [this](const Request& request, Response&) {
        model_for(request);
        expect_ready();
      });
      http.Post(path + "/infer",
                [this](const Request& request, Response& r, const httplib::ContentReader& reader) {
                  infer_and_count(request, r, reader);
                });
    }
  }

  void start_draining() { draining_ = true; }

 private:
  void expect_live() const {
    if (gpu_failed_) throw Refusal(503, "the GPU has failed: restart the server");
  }

  void expect_ready() const {
    expect_live();
    if (draining_) throw Refusal(503, "the server is shutting down");
  }

  const Model& model_for(const Request& request) const {
    const std::string& name = request.path_params.at("model");
    if (!models_.contains(name)) throw Refusal(404, "there is no model '" + name + "'");
    const auto version = request.path_params.find("version");
    if (version != request.path_params.end() && version->second != kModelVersion)
      throw Refusal(404, fmt::format("model '{}' has only version {}", name, kModelVersion));
    return models_.at(name);
  }

  void infer_and_count(const Request& request, Response& response,
                       const httplib::ContentReader& reader) {
    const Model& model = model_for(request);
    const Clock::time_point start = Clock::now();
    try {
      infer(model, request, response, reader);
    } catch (const std::exception& error) {
      // The CUDA context may be lost, which only a new process mends.
      if (dynamic_cast<const winnow::DeviceError*>(&error)) gpu_failed_ = true;
      answer_with(error, response);
    }
    metrics_.count_request(model.name, response.status, Seconds(Clock::now() - start).count());
  }

  void infer(const Model& model, const Request& request, Response& response,
             const httplib::ContentReader& reader) {
    expect_ready();
    const auto deadline = Clock::now() + timeout_of(settings_);
    // Before the body is read, so that the queue's length bounds the bodies in memory too.
    Places::Place place = admitted_.take();
    if (!place) throw Refusal(503, "the queue is full");
    HttpServer::connection().admit(std::move(place), deadline);
    Message message = read_message(request, response, reader);

    const Places::Place worker = running_.take(deadline);
    if (!worker) throw Refusal(504, "the request passed its deadline in the queue");
    const InferRequest parsed = parse_request(std::move(message), model.session);
    Message answer = format_response(model.name, model.session, parsed,
                                     model.session.run(parsed.inputs, {.deadline = deadline}));
    if (answer.json_bytes)
      response.set_header(kJsonBytesHeader, std::to_string(*answer.json_bytes));
    response.set_content(std::move(answer.body),
                         answer.json_bytes ? "application/octet-stream" : kJson);
    response.status = 200;
  }

  Message read_message(const Request& request, const Response& response,
                       const httplib::ContentReader& reader) const {
    if (request.is_multipart_form_data()) throw Refusal(415, "the body must not be a form");
    Message message;
    message.body.reserve(std::min<std::size_t>(request.get_header_value_u64("Content-Length"),
                                               settings_.max_body_bytes));
    const bool complete = reader([&](const char* data, std::size_t size) {
      message.body.append(data, size);
      return true;
    });
    if (HttpServer::connection().timed_out()) throw Refusal(408, "the body came too slowly");
    if (!complete) throw Refusal(std::max(response.status, 400), "the body could not be read");
    if (request.has_header(kJsonBytesHeader)) {
      const std::string text = request.get_header_value(kJsonBytesHeader);
      const char* const end = text.data() + text.size();
      const auto [stop, problem] = std::from_chars(text.data(), end, message.json_bytes.emplace());
      if (problem != std::errc() || stop != end)
        throw Refusal(400, fmt::format("{} is not a number", kJsonBytesHeader));
    }
    return message;
  }

  void report_metrics(Response& response) {
    metrics_.set_load(admitted_.taken(), running_.taken());
    if (!gpu_failed_)
      for (const auto& [name, model] : models_) metrics_.set_memory(name, model.session.memory());
    response.set_content(metrics_.text(), "text/plain; version=0.0.4");
  }

  const Settings& settings_;
  std::map<std::string, Model> models_;
  Places admitted_;
  Places running_;
  Metrics metrics_;
  std::atomic<bool> draining_ = false;
  std::atomic<bool> gpu_failed_ = false;
};

void configure(httplib::Server& http, const Settings& settings) {
  http.set_payload_max_length(settings.max_body_bytes).set_tcp_nodelay(true);
  // The default, SO_REUSEPORT, would let a second server share the port unnoticed.
  http.set_socket_options(
      [](socket_t socket) { httplib::set_socket_opt(socket, SOL_SOCKET, SO_REUSEADDR, 1); });
  http.set_exception_handler([](const Request&, Response& response, std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const std::exception& error) {
      answer_with(error, response);
    }
  });
  // The errors that httplib finds by itself have no body yet.
  http.set_error_handler([limit = settings.max_body_bytes](const Request&, Response& response) {
    if (!response.body.empty()) return;
    if (HttpServer::connection().timed_out()) response.status = 408;
    response.set_content(
        error_body(response.status == 413
                       ? fmt::format("the body passes the limit of {} bytes", limit)
                       : httplib::status_message(response.status)),
        kJson);
  });
}

int bind_port(httplib::Server& http, const Settings& settings) {
  const int port = settings.port == 0 ? http.bind_to_any_port(settings.host)
                   : http.bind_to_port(settings.host, settings.port) ? settings.port
                                                                     : -1;
  if (port < 0)
    throw std::runtime_error(fmt::format("cannot listen on {}:{}", settings.host, settings.port));
  return port;
}

}  // namespace

void serve(const Settings& settings) {
  // Blocked before any thread starts, so that only the stopper gets them.
  sigset_t endings;
  sigemptyset(&endings);
  for (const int ending : {SIGTERM, SIGINT}) sigaddset(&endings, ending);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);

  Service service(settings);
  HttpServer http(settings.workers + settings.queue + kSpareThreads, timeout_of(settings));
  configure(http, settings);
  service.add_routes(http);
  fmt::print("listening on http://{}:{}\n", settings.host, bind_port(http, settings));
  std::fflush(stdout);

  const std::jthread stopper([&](const std::stop_token& listener_ended) {
    const timespec interval{.tv_nsec = 100'000'000};
    while (!listener_ended.stop_requested() && sigtimedwait(&endings, nullptr, &interval) < 0) {
    }
    service.start_draining();
    while (!listener_ended.stop_requested() && !http.is_running()) std::this_thread::yield();
    http.stop();
  });
  // Once stopped, it closes the port and returns when the last open request has been answered.
  if (!http.listen_after_bind()) throw std::runtime_error("accepting a connection failed");
}

}  // namespace server

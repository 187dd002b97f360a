// cpp-httplib gives each connection a thread, and limits only the pause between two reads. So a few
// slow clients could hold every thread for ever. Here each wait for a client has a deadline, and a
// connection without an admitted request gives up its thread as soon as another needs it.
#pragma once

#define CPPHTTPLIB_LISTEN_BACKLOG 1024  // The default, 5, drops a burst of connections.
#include <httplib.h>

#include "places.h"

namespace server {

using Clock = std::chrono::steady_clock;

// One client's socket.
class Connection final : public httplib::Stream {
 public:
  Connection(socket_t socket, Clock::time_point accepted, Clock::duration timeout,
             std::function<bool()> is_thread_wanted)
      : socket_(socket),
        timeout_(timeout),
        is_thread_wanted_(std::move(is_thread_wanted)),
        since_(accepted) {}

  ~Connection() override {
    ::shutdown(socket_, SHUT_RDWR);
    ::close(socket_);
  }

  // False if none comes.
  bool await_request() {
    deadline_ = Clock::now() + kIdleTime;
    if (!wait_readable()) return false;
    deadline_ = Clock::now() + std::min(timeout_, kHeaderTime);
    return true;
  }

  // The place is held until the answer has been sent, which bounds the answers in memory too.
  void admit(Places::Place place, Clock::time_point deadline) {
    place_ = std::move(place);
    deadline_ = deadline;
  }

  void start_answer() {
    since_ = Clock::now();
    if (!timed_out_) deadline_ = since_ + std::max(timeout_, kIdleTime);
  }

  void end_request() {
    place_ = nullptr;
    since_ = Clock::now();
  }

  bool timed_out() const { return timed_out_; }

  bool is_readable() const override { return !unread_.empty(); }
  bool wait_readable() const override { return is_readable() || wait_for(POLLIN); }
  bool wait_writable() const override { return wait_for(POLLOUT); }
  socket_t socket() const override { return socket_; }
  time_t duration() const override { return 0; }  // Only clients ask.

  void get_remote_ip_and_port(std::string& ip, int& port) const override {
    httplib::detail::get_remote_ip_and_port(socket_, ip, port);
  }
  void get_local_ip_and_port(std::string& ip, int& port) const override {
    httplib::detail::get_local_ip_and_port(socket_, ip, port);
  }

  ssize_t read(char* into, size_t size) override {
    if (unread_.empty()) {
      if (timed_out_ || !wait_for(POLLIN)) return -1;
      const ssize_t count = ::recv(socket_, buffer_.data(), buffer_.size(), MSG_DONTWAIT);
      if (count <= 0) return count;
      unread_ = {buffer_.data(), static_cast<std::size_t>(count)};
    }
    const std::size_t count = unread_.copy(into, size);
    unread_.remove_prefix(count);
    return static_cast<ssize_t>(count);
  }

  // The place is free before the last piece leaves, since the client may then ask again at once.
  ssize_t write(const char* bytes, size_t size) override {
    if (!wait_for(POLLOUT)) return -1;
    if (size <= kPieceBytes) end_request();
    return ::send(socket_, bytes, size > kPieceBytes ? size - kPieceBytes : size,
                  MSG_DONTWAIT | MSG_NOSIGNAL);
  }

 private:
  static constexpr Clock::duration kIdleTime = std::chrono::seconds(5);
  static constexpr Clock::duration kHeaderTime = std::chrono::seconds(10);
  static constexpr Clock::duration kGraceTime = std::chrono::milliseconds(250);
  static constexpr int kPollMilliseconds = 50;
  static constexpr std::size_t kPieceBytes = 16 << 10;

  bool wait_for(short event) const {
    pollfd watched{socket_, event};
    for (int wait = 0; ::poll(&watched, 1, wait) <= 0; wait = kPollMilliseconds) {
      const Clock::time_point now = Clock::now();
      timed_out_ |=
          now >= deadline_ || (!place_ && now >= since_ + kGraceTime && is_thread_wanted_());
      if (timed_out_) return false;
    }
    return true;
  }

  const socket_t socket_;
  const Clock::duration timeout_;
  const std::function<bool()> is_thread_wanted_;
  Clock::time_point since_;  // When it became the client's turn.
  Clock::time_point deadline_;
  Places::Place place_;
  mutable bool timed_out_ = false;
  std::array<char, kPieceBytes> buffer_;
  std::string_view unread_;
};

class HttpServer final : public httplib::Server {
 public:
  HttpServer(int threads, Clock::duration timeout) : threads_(threads), timeout_(timeout) {
    new_task_queue = [this] { return new Threads(*this); };
    set_post_routing_handler(
        [](const httplib::Request&, httplib::Response&) { connection().start_answer(); });
  }

  // For a handler: the connection that its request came on.
  static Connection& connection() { return *current_; }

 private:
  // Counts the open connections, those that wait for a thread included.
  struct Threads final : httplib::TaskQueue {
    explicit Threads(HttpServer& owner) : server(owner), pool(owner.threads_) {}

    bool enqueue(std::function<void()> serve) override {
      ++server.connections_;
      return pool.enqueue([this, serve = std::move(serve), accepted = Clock::now()] {
        accepted_ = accepted;
        serve();
        --server.connections_;
      });
    }
    void shutdown() override { pool.shutdown(); }

    HttpServer& server;
    httplib::ThreadPool pool;
  };

  bool is_thread_wanted() const { return connections_ > threads_ || svr_sock_ == INVALID_SOCKET; }

  bool process_and_close_socket(socket_t socket) override {
    Connection client(socket, accepted_, timeout_, [this] { return is_thread_wanted(); });
    current_ = &client;
    for (bool closed = false; !closed && client.await_request(); client.end_request()) {
      const bool is_last = is_thread_wanted();
      const bool answered = process_request(client, {}, 0, {}, 0, is_last, closed, nullptr);
      closed |= is_last || !answered || client.timed_out();
    }
    current_ = nullptr;
    return true;
  }

  static inline thread_local Connection* current_ = nullptr;
  static inline thread_local Clock::time_point accepted_;

  const int threads_;
  const Clock::duration timeout_;
  std::atomic<int> connections_ = 0;
};

}  // namespace server

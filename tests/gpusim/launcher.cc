// The gpusim program: runs a command with the stand-in libraries first on its library path.
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <sstream>
#include <string>

#include "tests/gpusim/protocol.h"

namespace gpusim {
namespace {

constexpr int kUsageStatus = 2;
constexpr int kNotFoundStatus = 127;
constexpr int kSignalStatusBase = 128;

constexpr const char* kUsage = R"(usage: gpusim [OPTION]... -- COMMAND...
Runs a CUDA program on a PTX interpreter. Exits with the program's status, or with 86 after a fault.

  --stats FILE          write counters as JSON, in total and per kernel
  --kernels FOLDER      write the PTX of each kernel that runs, and a line for each launch
  --seed N              interleave warps and blocks by a seeded random schedule (0: in order)
  --no-checks           check only bounds, alignment and use after free, which is faster
  --max-instructions N  warp instructions that may pass without a block ending (default 10^9)
  --decode-all          decode every kernel as it is loaded, not at its first launch
  --fail-call N         make each process's Nth CUDA, cuBLAS or cuDNN call fail
  --fail-allocation N   make each process's Nth device or pinned allocation fail
  --devices N           the number of cards (default 1)
  --card DEFECT         cards that cannot serve: old-driver, old-card, no-image, no-pools or broken
)";

struct Arguments {
  std::string stats_path;
  char** command = nullptr;
};

struct Journal {
  bool faulted = false;
  Counters total;
  std::map<std::string, Counters> kernels;
};

void export_number(const char* variable, const std::string& value) {
  if (value.empty() || value.find_first_not_of("0123456789") != std::string::npos) {
    throw std::runtime_error("'" + value + "' is not a number");
  }
  setenv(variable, value.c_str(), 1);
}

// Options meant for the runtime go straight into the environment.
Arguments parse_arguments(char** argv) {
  Arguments arguments;
  for (++argv; *argv != nullptr && **argv == '-';) {
    const std::string option = *argv++;
    const auto value = [&] {
      if (*argv == nullptr) throw std::runtime_error(option + " needs a value");
      return *argv++;
    };
    if (option == "--") break;
    if (option == "--stats") {
      arguments.stats_path = value();
      setenv(kStatsVariable, "1", 1);
    } else if (option == "--kernels") {
      const std::filesystem::path folder = std::filesystem::absolute(value());
      std::filesystem::create_directories(folder);
      setenv(kKernelsVariable, folder.c_str(), 1);
    } else if (option == "--seed") {
      export_number(kSeedVariable, value());
    } else if (option == "--max-instructions") {
      export_number(kMaxInstructionsVariable, value());
    } else if (option == "--fail-call") {
      export_number(kFailCallVariable, value());
    } else if (option == "--fail-allocation") {
      export_number(kFailAllocationVariable, value());
    } else if (option == "--devices") {
      export_number(kDevicesVariable, value());
    } else if (option == "--card") {
      const std::string defect = value();
      if (std::ranges::count(kCardDefects, defect) == 0)
        throw std::runtime_error("'" + defect + "' is not a defect; see gpusim --help");
      setenv(kCardVariable, defect.c_str(), 1);
    } else if (option == "--no-checks") {
      setenv(kNoChecksVariable, "1", 1);
    } else if (option == "--decode-all") {
      setenv(kDecodeAllVariable, "1", 1);
    } else if (option == "--help" || option == "-h") {
      std::cout << kUsage;
      std::exit(0);
    } else {
      throw std::runtime_error("unknown option " + option);
    }
  }
  if (*argv == nullptr) throw std::runtime_error("no command given; see gpusim --help");
  arguments.command = argv;
  return arguments;
}

void select_stand_ins() {
  const auto prefix = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  std::string path = prefix / "lib/gpusim";
  if (!std::filesystem::exists(path + "/libcudart.so.13")) {
    throw std::runtime_error("the stand-in runtime is missing from " + path);
  }
  if (const char* rest = std::getenv("LD_LIBRARY_PATH")) path += std::string(":") + rest;
  setenv("LD_LIBRARY_PATH", path.c_str(), 1);
}

std::string create_journal() {
  std::string path = std::filesystem::temp_directory_path() / "gpusim-XXXXXX";
  const int file = mkstemp(path.data());
  if (file < 0) throw std::runtime_error("cannot create " + path);
  close(file);
  setenv(kJournalVariable, path.c_str(), 1);
  return path;
}

pid_t child;

int run(char** command) {
  if (const int error = posix_spawnp(&child, command[0], nullptr, nullptr, command, environ)) {
    std::cerr << "gpusim: cannot run " << command[0] << ": " << std::strerror(error) << '\n';
    return kNotFoundStatus;
  }
  for (const int forwarded : {SIGINT, SIGTERM, SIGHUP}) {
    std::signal(forwarded, [](int number) { kill(child, number); });
  }
  int status = 0;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : kSignalStatusBase + WTERMSIG(status);
}

Journal read_journal(const std::string& path) {
  Journal journal;
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line == kFaultLine) {
      journal.faulted = true;
      continue;
    }
    std::istringstream fields(line);
    Counters increment;
    for (const CounterField& field : kCounterFields) fields >> increment.*field.member;
    accumulate(journal.total, increment);
    std::string kernel;
    if (std::getline(fields >> std::ws, kernel)) accumulate(journal.kernels[kernel], increment);
  }
  return journal;
}

void write_fields(std::ostream& out, const Counters& counters, const char* separator) {
  for (const CounterField& field : kCounterFields) {
    if (&field != kCounterFields) out << separator;
    out << std::quoted(field.name) << ": " << counters.*field.member;
  }
}

void write_stats(const std::string& path, const Journal& journal) {
  std::ofstream out(path);
  out << "{\n  ";
  write_fields(out, journal.total, ",\n  ");
  out << ",\n  \"kernels\": {";
  const char* separator = "\n    ";
  for (const auto& [name, counters] : journal.kernels) {
    out << separator << std::quoted(name) << ": {";
    write_fields(out, counters, ", ");
    out << '}';
    separator = ",\n    ";
  }
  out << "\n  }\n}\n";
  if (!out.flush()) throw std::runtime_error("cannot write " + path);
}

int launch(char** argv) {
  const Arguments arguments = parse_arguments(argv);
  select_stand_ins();
  const std::string journal_path = create_journal();
  const int status = run(arguments.command);
  const Journal journal = read_journal(journal_path);
  std::filesystem::remove(journal_path);
  if (!arguments.stats_path.empty()) write_stats(arguments.stats_path, journal);
  return journal.faulted ? kFaultStatus : status;
}

}  // namespace
}  // namespace gpusim

int main(int, char** argv) {
  try {
    return gpusim::launch(argv);
  } catch (const std::exception& error) {
    std::cerr << "gpusim: " << error.what() << '\n';
    return gpusim::kUsageStatus;
  }
}

// The command line's grammar. This is the one file that includes CLI11.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <filesystem>

#include "cli/attach.h"
#include "cli/bench.h"
#include "cli/diff.h"
#include "cli/ops.h"
#include "cli/plan.h"
#include "cli/run.h"
#include "cli/split.h"
#include "cli/test.h"

namespace winnow::cli {
namespace {

constexpr const char* kFooter =
    "Exit codes: 0 done, 1 results differ, 2 bad usage, model or input, 3 device or resource "
    "failure.";

void add_map_weights(CLI::App& app, bool& map_weights) {
  app.add_flag("--map-weights", map_weights,
               "Map external weights; changing their file meanwhile can then crash the program");
}

void add_common(CLI::App& app, CommonOptions& options) {
  SessionOptions& session = options.session;
  app.add_option("--device", session.device, "auto, cpu, cuda or cuda:N")->capture_default_str();
  app.add_option("--threads", session.threads, "CPU threads (default: one for each usable core)")
      ->check(CLI::Range(0, 4096));
  add_map_weights(app, session.map_weights);
  app.add_flag("--tf32", session.tf32,
               "Let the GPU's convolutions and products round floats to TF32");
  app.add_option_function<std::string>(
         "--kernel-cache", [&](const std::string& folder) { session.kernel_cache = folder; },
         "Where compiled kernels are kept, or '' for nowhere (default: ~/.cache/winnow/kernels)")
      ->type_name("FOLDER");

  const auto limit = [&](const char* name, auto& value, const char* help) {
    return app.add_option(name, value, help)->group("Limits");
  };
  limit("--timeout", options.timeout_seconds, "Seconds that one run may take")
      ->check(CLI::Range(0.0, 1e9));
  limit("--host-memory", session.limits.host_bytes,
        "Such as 4GiB (default: half of what is usable)")
      ->transform(CLI::AsSizeValue(false).description(""));
  limit("--device-memory", session.limits.device_bytes, "Such as 512MiB (default: the card's)")
      ->transform(CLI::AsSizeValue(false).description(""));
  limit("--max-rank", session.limits.rank, "Axes of a tensor")->capture_default_str();
  limit("--max-nodes", session.limits.nodes, "Nodes of a model")->capture_default_str();
  limit("--max-nesting", session.limits.graph_nesting, "Subgraphs inside one another")
      ->capture_default_str();
  limit("--max-function-depth", session.limits.function_depth, "Functions calling functions")
      ->capture_default_str();

  const auto toggle = [&](const char* name, bool& value, const char* help) {
    app.add_flag_callback(
           name, [&value, set = !value] { value = set; }, help)
        ->group("Comparing and debugging");
  };
  toggle("--reference-kernels", session.reference_kernels, "Plain loops on the CPU");
  toggle("--no-rewrites", session.rewrites, "Run the graph as the model has it");
  toggle("--no-fusion", session.fusion, "Launch each node's own kernels");
  toggle("--no-graphs", session.cuda_graphs, "Do not replay runs as CUDA graphs");
  toggle("--separate-buffers", session.separate_buffers, "One allocation for each buffer");
  app.add_option("--dump-kernels", session.dump_kernels, "Write out each generated kernel's source")
      ->type_name("FOLDER")
      ->group("Comparing and debugging");
  app.add_option("--tune", options.tuning, "Override an entry of the tuning table")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false)
      ->group("Comparing and debugging");
}

void add_random_inputs(CLI::App& app, ModelOptions& options) {
  app.add_option("--shape", options.shapes, "The shape of a random input")
      ->type_name("NAME=AxBxC")
      ->allow_extra_args(false);
  app.add_option("--range", options.ranges, "Of a random input's values (default: 0:1 for floats)")
      ->type_name("[NAME=]LOW:HIGH")
      ->allow_extra_args(false);
  app.add_option("--seed", options.seed, "The seed of random inputs")->capture_default_str();
}

void add_model(CLI::App& app, ModelOptions& options) {
  app.add_option("MODEL", options.model, "An ONNX model, binary or text")->required();
  app.add_option("--input", options.input_files, "A .pb, .npy or .npz file")
      ->type_name("NAME=FILE")
      ->allow_extra_args(false);
  app.add_option("--data", options.data_folder, "A folder of input_N.pb files")->type_name("DIR");
  add_random_inputs(app, options);
}

class CommandLine {
 public:
  CommandLine() {
    app_.require_subcommand(1);
    app_.set_version_flag("--version", std::string(version()));
    app_.footer(kFooter);
    add_run();
    add_plan();
    add_test();
    add_diff();
    add_bench();
    add_attach();
    add_split();
    add_ops();
  }

  int execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? kDone : kBadInput;
    }
    return result_;
  }

 private:
  template <typename Command>
  CLI::App& add(const char* name, const char* help, const char* examples, const Command& command) {
    CLI::App& app = *app_.add_subcommand(name, help);
    app.footer(fmt::format("Examples:\n{}", examples));
    app.get_formatter()->enable_footer_formatting(false);
    app.callback([this, &command] { result_ = command.execute(); });
    return app;
  }

  void add_run() {
    CLI::App& app = add("run", "Run a model and print its outputs",
                        "  winnow run tail.onnx --input scores=scores.npy --output-dir out\n"
                        "  winnow run tail.onnx --shape scores=1x80x8400 --device cuda",
                        run_);
    add_model(app, run_.model);
    app.add_option("--output-dir", run_.output_folder, "Write output_N files here")
        ->type_name("DIR");
    app.add_option("--format", run_.format, "Of the output files")
        ->check(CLI::IsMember({"pb", "npy"}))
        ->capture_default_str();
    app.add_option("--repeat", run_.repeat, "Run this many times")->check(CLI::Range(1, 1 << 30));
    add_common(app, run_.common);
  }

  void add_plan() {
    CLI::App& app =
        add("plan", "Show placement, reasons, transfers and waits; needs no GPU",
            "  winnow plan tail.onnx --device cuda\n"
            "  winnow plan tail.onnx --data test_data_set_0 --dot | dot -Tsvg > plan.svg",
            plan_);
    add_model(app, plan_.model);
    app.add_flag("--nodes", plan_.nodes, "After the summary, list each node, launch and transfer");
    CLI::Option* json = app.add_flag("--json", plan_.json, "Print JSON");
    app.add_flag("--dot", plan_.dot, "Print a Graphviz graph")->excludes(json);
    add_common(app, plan_.common);
  }

  void add_test() {
    CLI::App& app = add("test", "Run cases in ONNX's test layout",
                        "  winnow test cases --device cuda\n"
                        "  winnow test cases/topk_ties --exact",
                        test_);
    app.add_option("DIR", test_.folders, "A case, or a folder with cases below it")
        ->required()
        ->check(CLI::ExistingDirectory);
    app.add_option("--rtol", test_.tolerance.relative, "Relative tolerance")->capture_default_str();
    app.add_option("--atol", test_.tolerance.absolute, "Absolute tolerance")->capture_default_str();
    app.add_flag("--exact", test_.exact, "Compare floats by their bits");
    app.add_option("--repeat", test_.repeat, "Check each data set this many times")
        ->check(CLI::Range(1, 1 << 30));
    add_random_inputs(app, unused_inputs_);
    add_common(app, test_.common);
  }

  void add_diff() {
    CLI::App& app = add("diff", "Compare the GPU with the CPU reference, node by node",
                        "  winnow diff model.onnx --data test_data_set_0 --repro failing\n"
                        "  winnow diff model.onnx --trials 20 --shape x=4x1000 --reference fp64\n"
                        "  winnow diff model.onnx --against saved --detections boxes,scores,labels",
                        diff_);
    const auto repeatable = [&](const char* name, auto& values, const char* type,
                                const char* help) {
      return app.add_option(name, values, help)->type_name(type)->allow_extra_args(false);
    };
    app.add_option("MODEL", diff_.model.model, "An ONNX model, or a case's folder")->required();
    repeatable("--input", diff_.model.input_files, "NAME=FILE", "A .pb, .npy or .npz file");
    repeatable("--data", diff_.data_folders, "DIR",
               "Data sets: input_N.pb files, or folders of them")
        ->allow_extra_args();
    repeatable("--against", diff_.against_folders, "DIR", "Another runtime's output_N.pb files");
    app.add_option("--trials", diff_.trials, "Draw this many data sets")
        ->check(CLI::Range(1, 1 << 30));
    add_random_inputs(app, diff_.model);
    repeatable("--atol", diff_.absolute, "[NAME=]VALUE", "Absolute tolerance");
    repeatable("--rtol", diff_.relative, "[NAME=]VALUE", "Relative tolerance");
    repeatable("--ignore", diff_.options.ignore, "NAME", "An output not to compare");
    repeatable("--detections", diff_.options.detections, "BOXES[,SCORES[,CLASSES]]",
               "Match these outputs by overlap and class, in any order")
        ->delimiter(',');
    app.add_option("--iou", diff_.options.min_iou, "The least overlap of matching boxes")
        ->capture_default_str();
    app.add_option("--reference", diff_.reference, "With fp64, show which side is nearer the truth")
        ->check(CLI::IsMember({"native", "fp64"}))
        ->capture_default_str();
    app.add_flag("--json", diff_.json, "Print JSON");
    app.add_option("--junit", diff_.junit_file, "Write a JUnit report")->type_name("FILE");
    app.add_option("--repro", diff_.repro_folder, "Write the failing node as a test case")
        ->type_name("DIR");
    add_common(app, diff_.common);
  }

  void add_bench() {
    CLI::App& app = add("bench", "Time a model, and each of its nodes",
                        "  winnow bench tail.onnx --shape scores=1x80x8400 --no-transfers\n"
                        "  winnow bench tail.onnx --runs 1000 --json --trace trace.json",
                        bench_);
    BenchOptions& options = bench_.options;
    add_model(app, bench_.model);
    CLI::Option* runs =
        app.add_option("--runs", options.runs, "Timed runs")->check(CLI::Range(1, 1 << 30));
    app.add_option("--duration", options.seconds, "Seconds to run for, without --runs")
        ->capture_default_str()
        ->excludes(runs);
    app.add_option("--warmup", options.warm_up, "Runs before the timed ones")
        ->check(CLI::Range(0, 1 << 30))
        ->capture_default_str();
    app.add_flag_callback(
        "--no-transfers", [&options] { options.transfers = false; },
        "Keep inputs and outputs on the GPU");
    app.add_flag("--all-nodes", bench_.all_nodes, "List every node, not only the slowest");
    app.add_flag("--json", bench_.json, "Print JSON");
    app.add_option("--trace", bench_.trace_file, "Write a Chrome trace of one run")
        ->type_name("FILE");
    add_common(app, bench_.common);
  }

  void add_attach() {
    CLI::App& app =
        add("attach", "Append a recipe to a model, in plain ONNX",
            "  winnow attach yolov8n.onnx --recipe yolo --score-threshold 0.4 -o detector.onnx\n"
            "  winnow attach resnet.onnx --recipe top_k --k 5 --activation softmax -o top5.onnx\n"
            "  winnow attach encoder.onnx --recipe retrieve --corpus @items.npy -o search.onnx\n"
            "  winnow attach gpt2.onnx --recipe sample --p 0.9 --temperature input -o next.onnx",
            attach_);
    app.footer(fmt::format("{}\n{}", describe_recipes(), app.get_footer()));
    app.add_option("MODEL", attach_.model, "An ONNX model, binary or text")->required();
    app.add_option("--recipe", attach_.recipe, "One of those below")->required();
    app.add_option("-o,--output", attach_.output, "The model to write")->required();
    app.add_option("--opset", attach_.opset, "Default: the model's, or the first that suffices");
    app.add_flag("--keep-outputs", attach_.keep_outputs, "Keep the outputs that the recipe reads");
    add_map_weights(app, attach_.map_weights);
    for (auto& [name, text] : attach_.arguments) app.add_option(flag_of(name), text)->group("");
  }

  void add_split() {
    CLI::App& app = add("split", "Cut a model into a backbone and a tail",
                        "  winnow split detector.onnx\n"
                        "  winnow split detector.onnx --at boxes,scores --output-dir halves",
                        split_);
    app.add_option("MODEL", split_.model, "An ONNX model, binary or text")->required();
    app.add_option("--at", split_.at, "Default: after the last convolutions and matrix products")
        ->type_name("TENSORS")
        ->delimiter(',');
    app.add_option("-o,--output-dir", split_.output_folder, "Default: the model's folder")
        ->type_name("DIR");
    app.add_option("--backbone", split_.backbone, "Default: NAME.backbone.onnx")->type_name("FILE");
    app.add_option("--tail", split_.tail, "Default: NAME.tail.onnx")->type_name("FILE");
    add_map_weights(app, split_.map_weights);
  }

  void add_ops() {
    CLI::App& app = add("ops", "List the operators, with their opsets, types and devices",
                        "  winnow ops TopK Gather\n"
                        "  winnow ops --json",
                        ops_);
    app.add_option("OP", ops_.names, "List only these");
    CLI::Option* json = app.add_flag("--json", ops_.json, "Print JSON");
    app.add_flag("--markdown", ops_.markdown, "Print a Markdown page")->excludes(json);
    add_random_inputs(app, unused_inputs_);
    add_common(app, unused_options_);
  }

  CLI::App app_{"Runs ONNX models, with the selection ops on CUDA", "winnow"};
  ExitCode result_ = kDone;
  RunCommand run_;
  PlanCommand plan_;
  TestCommand test_;
  OpsCommand ops_;
  CommonOptions unused_options_;
  DiffCommand diff_;
  BenchCommand bench_;
  AttachCommand attach_;
  SplitCommand split_;
  ModelOptions unused_inputs_;  // Every command takes --shape and --seed.
};

int report(const std::exception& error, ExitCode code) {
  std::fflush(stdout);
  fmt::print(stderr, "winnow: {}\n", error.what());
  return code;
}

}  // namespace
}  // namespace winnow::cli

int main(int argc, char** argv) {
  using namespace winnow;
  using namespace winnow::cli;
  // A file size limit then fails the write, which is reported, instead of killing the program.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    const int code = CommandLine().execute(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      throw ResourceExhausted("cannot write to standard output");
    return code;
  } catch (const DeviceError& error) {
    return report(error, kDeviceFailure);
  } catch (const ResourceExhausted& error) {
    return report(error, kDeviceFailure);
  } catch (const Error& error) {
    return report(error, kBadInput);
  } catch (const std::filesystem::filesystem_error& error) {
    return report(error,
                  error.code() == std::errc::no_space_on_device ? kDeviceFailure : kBadInput);
  } catch (const std::exception& error) {
    return report(error, kDeviceFailure);
  }
}

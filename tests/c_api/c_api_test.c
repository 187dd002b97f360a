// The C API, called from C99.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "winnow/winnow_c.h"

#if WINNOW_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

static winnow_error* error;

static void check(bool holds, const char* what, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nlast error: %s\n", line, what, winnow_error_message(error));
  exit(1);
}

static void check_failure(winnow_status got, winnow_status status, const char* words, int line) {
  check(got == status, "another status", line);
  check(strstr(winnow_error_message(error), words) != NULL, words, line);
  winnow_error_release(error);
  error = NULL;
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) check((call) == WINNOW_OK, #call, __LINE__)
#define FAILS(call, status, words) check_failure(call, status, words, __LINE__)
#define REFUSED(call, words) FAILS(call, WINNOW_INVALID_ARGUMENT, words)
#define SAME(a, b) CHECK(strcmp(a, b) == 0)
#define HOLDS(value, type, ...) \
  CHECK(holds(value, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})))
#define VECTOR(label, type, length, values) \
  {.name = label, .dtype = type, .rank = 1, .extents = (int64_t[]){length}, .data = values}
#define MODEL(graph) \
  "<ir_version: 10, opset_import: [\"\": 20, \"ai.onnx.ml\": 3, \"my\": 1]>" graph

static const char kGather[] =
    MODEL("g (float[4] x, int64[n] i) => (float[n] y) { [pick] y = Gather(x, i) }");
static const char kWeighted[] = MODEL(
    "g (int64[1] i, float[4] w) => (float[1] y) <float[4] w = {0, 0, 0, 0}> { y = Gather(w, i) }");
static float x[] = {5, 0, 7, 8};

static bool holds(const winnow_value* value, const void* expected, size_t bytes) {
  size_t actual = winnow_dtype_size(value->dtype);
  for (size_t axis = 0; axis < value->rank; ++axis) actual *= value->extents[axis];
  return actual == bytes && memcmp(value->data, expected, bytes) == 0;
}

static winnow_status try_load(const char* model, const winnow_session_options* options,
                              winnow_session** session) {
  return winnow_session_create_from_bytes(model, strlen(model), NULL, options, session, &error);
}

static winnow_session* load(const char* model, winnow_session_options options) {
  winnow_session* session;
  options.struct_size = sizeof options;
  if (options.device == NULL) options.device = "cpu";
  OK(try_load(model, &options, &session));
  return session;
}

static void sessions_share_a_runtime_and_its_limit(void) {
  winnow_runtime_options shared = {.struct_size = sizeof shared, .threads = -1};
  winnow_runtime* runtime;
  REFUSED(winnow_runtime_create(&shared, &runtime, &error), "negative");
  shared = (winnow_runtime_options){.struct_size = sizeof shared, .max_host_bytes = 8 << 20};
  OK(winnow_runtime_create(&shared, &runtime, &error));
  winnow_session* session = load(kGather, (winnow_session_options){.runtime = runtime});
  const winnow_value fits = VECTOR("i", 0, 100000, NULL), huge = VECTOR("i", 0, 1 << 24, NULL);
  winnow_memory_stats stats = {.struct_size = sizeof stats};
  OK(winnow_session_warm_up(session, &fits, 1, 1, &error));
  OK(winnow_runtime_memory(runtime, &stats, &error));
  CHECK(stats.host_cached_bytes > 0);
  OK(winnow_runtime_trim(runtime, &error));
  winnow_runtime_release(runtime);
  OK(winnow_session_memory(session, &stats, &error));
  CHECK(stats.host_cached_bytes == 0);
  FAILS(winnow_session_warm_up(session, &huge, 1, 1, &error), WINNOW_LIMIT_EXCEEDED, "limit");
  winnow_session_release(session);
}

static const winnow_session_options kDefaults = {0};

static void outputs_outlive_their_session(void) {
  winnow_session* session = load(kGather, kDefaults);
  const winnow_value inputs[] = {VECTOR(NULL, WINNOW_FLOAT32, 4, x),
                                 VECTOR("i", WINNOW_INT64, 2, ((int64_t[]){3, 0}))};
  winnow_run_stats stats = {.struct_size = sizeof stats};
  const winnow_run_options options = {.struct_size = sizeof options, .stats = &stats};
  winnow_outputs* outputs;
  OK(winnow_session_run(session, inputs, 2, &options, &outputs, &error));
  CHECK(stats.cpu_nodes == 1 && stats.gpu_nodes == 0 && stats.struct_size == sizeof stats);
  winnow_session_release(session);
  SAME(winnow_outputs_get(outputs, 0)->name, "y");
  HOLDS(winnow_outputs_get(outputs, 0), float, 8, 5);
  CHECK(winnow_outputs_get(outputs, 1) == NULL);
  winnow_outputs_release(outputs);
}

static void ports_are_as_declared(void) {
  winnow_session* session = load(kGather, kDefaults);
  const winnow_port* port = winnow_session_input(session, 1);
  SAME(port->type, "int64[n]");
  SAME(port->axis_names[0], "n");
  CHECK(port->kind == WINNOW_TENSOR && port->dtype == WINNOW_INT64 && port->required);
  CHECK(port->rank == 1 && port->extents[0] == -1 && winnow_session_input(session, 2) == NULL);
  SAME(winnow_session_output(session, 0)->name, "y");
  SAME(winnow_session_device_name(session), "CPU");
  CHECK(winnow_session_device_index(session) == -1);
  winnow_session_release(session);
}

static void errors_name_their_cause(void) {
  winnow_session* session = load(kGather, kDefaults);
  winnow_value inputs[] = {VECTOR("x", WINNOW_FLOAT32, 4, x),
                           VECTOR("i", WINNOW_INT64, 1, (int64_t[]){9})};
  winnow_outputs* outputs = (winnow_outputs*)x;
  const winnow_status status = winnow_session_run(session, inputs, 2, NULL, &outputs, &error);
  int64_t index = 0;
  CHECK(outputs == NULL && winnow_error_value(error, &index) && index == 9);
  SAME(winnow_error_node(error), "pick");
  SAME(winnow_error_op(error), "Gather");
  REFUSED(status, "9");
  CHECK(winnow_session_run(session, inputs, 2, NULL, &outputs, NULL) == WINNOW_INVALID_ARGUMENT);

  const struct {
    winnow_value value;
    const char* words;
  } bad[] = {{VECTOR("x", WINNOW_FLOAT32, 4, NULL), "input 'x': data is null"},
             {VECTOR(NULL, 257, 4, x), "input 0: 257 is not an element type"},
             {VECTOR("x", WINNOW_FLOAT32, -4, x), "negative length"},
             {VECTOR("x", WINNOW_FLOAT32, 4, (char*)x + 1), "not aligned"},
             {{.dtype = WINNOW_FLOAT32, .rank = 1}, "extents is null"},
             {{.kind = WINNOW_CUDA_TENSOR}, "winnow_session_enqueue"},
             {{.kind = WINNOW_MAP}, "two items"},
             {{.kind = 77}, "kind is 77"}};
  for (size_t i = 0; i < sizeof bad / sizeof bad[0]; ++i)
    REFUSED(winnow_session_run(session, &bad[i].value, 1, NULL, &outputs, &error), bad[i].words);
  REFUSED(winnow_session_run(NULL, inputs, 2, NULL, &outputs, &error), "session is null");
  REFUSED(winnow_session_run(session, NULL, 2, NULL, &outputs, &error), "inputs is null");
  REFUSED(winnow_session_run(session, inputs, 2, NULL, NULL, &error), "result is null");
  winnow_run* run;
  FAILS(winnow_session_enqueue(session, inputs, 2, NULL, &run, &error), WINNOW_DEVICE_ERROR, "GPU");
  winnow_session_release(session);
  FAILS(winnow_session_create("absent.onnx", NULL, &session, &error), WINNOW_INVALID_MODEL,
        "absent");
}

static void structs_of_other_versions_work(void) {
  struct {
    winnow_session_options known;
    int64_t added;
  } newer = {{.struct_size = sizeof newer, .device = "cpu"}, 0};
  winnow_session* session;
  OK(try_load(kGather, &newer.known, &session));
  winnow_session_release(session);
  newer.added = 1;
  REFUSED(try_load(kGather, &newer.known, &session), "does not have");

  winnow_session_options older = {.device = "cpu", .switches = 1 << 20};
  REFUSED(try_load(kGather, &older, &session), "struct_size");
  older.struct_size = sizeof older;
  REFUSED(try_load(kGather, &older, &session), "switches");
  older.struct_size = offsetof(winnow_session_options, threads);
  OK(try_load(kGather, &older, &session));

  winnow_memory_stats stats = {.struct_size = offsetof(winnow_memory_stats, host_cached_bytes),
                               .host_used_bytes = -1,
                               .host_cached_bytes = -1};
  OK(winnow_session_memory(session, &stats, &error));
  CHECK(stats.host_used_bytes >= 0 && stats.host_cached_bytes == -1);
  winnow_session_release(session);
}

static void batching_names_the_node_that_mixes_rows(void) {
  winnow_session* session =
      load(MODEL("g (float[n, 4] x) => (y) { y = Softmax(x) }"), (winnow_session_options){0});
  OK(winnow_session_check_batching(session, &error));
  winnow_session_release(session);
  session =
      load(MODEL("g (float[n] x) => (y) { [across] y = Softmax(x) }"), (winnow_session_options){0});
  FAILS(winnow_session_check_batching(session, &error), WINNOW_INVALID_MODEL, "across");
  winnow_session_release(session);
}

static void count_loads(void* count, winnow_log_level level, const char* message) {
  *(int*)count += level == WINNOW_LOG_INFO && strstr(message, "loaded") != NULL;
}

static void options_take_effect(void) {
  int loads = 0;
  winnow_session* session =
      load(kWeighted, (winnow_session_options){.log = count_loads,
                                               .log_user_data = &loads,
                                               .overridable_count = 1,
                                               .overridable = (const char*[]){"w"}});
  CHECK(loads == 1 && !winnow_session_input(session, 1)->required);
  const winnow_value inputs[] = {VECTOR("w", WINNOW_FLOAT32, 4, x),
                                 VECTOR("i", WINNOW_INT64, 1, (int64_t[]){2})};
  winnow_outputs* outputs;
  OK(winnow_session_run(session, inputs, 2, NULL, &outputs, &error));
  HOLDS(winnow_outputs_get(outputs, 0), float, 7);
  winnow_outputs_release(outputs);
  winnow_session_release(session);

  session = load(kWeighted, (winnow_session_options){.map_weights = true});
  CHECK(winnow_session_input(session, 1) == NULL);
  SAME(winnow_session_initializer_input(session, 0)->name, "w");
  OK(winnow_session_run(session, inputs, 2, NULL, &outputs, &error));
  HOLDS(winnow_outputs_get(outputs, 0), float, 7);
  winnow_outputs_release(outputs);
  winnow_session_release(session);

  const winnow_session_options tuned = {
      .struct_size = sizeof tuned, .tuning_count = 1, .tuning = &(winnow_tuning){"nonesuch", 1}};
  REFUSED(try_load(kGather, &tuned, &session), "nonesuch");
}

static void warm_up_keeps_memory_within_the_limit(void) {
  winnow_session* session = load(kGather, (winnow_session_options){.max_host_bytes = 8 << 20});
  const winnow_value fits = VECTOR("i", 0, 100000, NULL), huge = VECTOR("i", 0, 1 << 24, NULL);
  winnow_memory_stats stats = {.struct_size = sizeof stats};
  OK(winnow_session_warm_up(session, &fits, 1, 1, &error));
  OK(winnow_session_memory(session, &stats, &error));
  CHECK(stats.host_cached_bytes > 0);
  OK(winnow_session_trim(session, &error));
  OK(winnow_session_memory(session, &stats, &error));
  CHECK(stats.host_cached_bytes == 0);
  FAILS(winnow_session_warm_up(session, &huge, 1, 1, &error), WINNOW_LIMIT_EXCEEDED, "limit");
  winnow_session_release(session);
}

static void warm_up_takes_values_and_nothing_has_gone_unseen(void) {
  winnow_session* session = load(kGather, kDefaults);
  const winnow_value shape = VECTOR("i", 0, 1, NULL);
  const winnow_value value = VECTOR("i", WINNOW_INT64, 1, (int64_t[]){2});
  OK(winnow_session_warm_up_with(session, NULL, 0, &value, 1, 1, &error));
  REFUSED(winnow_session_warm_up_with(session, &shape, 1, &value, 1, 1, &error), "both a shape");
  int64_t unseen = -1;
  OK(winnow_session_unseen_errors(session, &unseen, &error));
  CHECK(unseen == 0);
  winnow_session_release(session);
}

static void a_flag_or_a_timeout_ends_a_run(void) {
  winnow_session* session =
      load(MODEL("g (int64 n) => (int64 t) { t = Loop(n, \"\", n) <body = b (int64 i, bool c, "
                 "int64 s) => (bool d, int64 u) { d = Identity(c) u = Add(s, i) }> }"),
           kDefaults);
  int64_t trips = INT64_MAX;
  const winnow_value input = {.dtype = WINNOW_INT64, .data = &trips};
  winnow_cancel* cancel;
  OK(winnow_cancel_create(&cancel, &error));
  winnow_run_options options = {
      .struct_size = sizeof options, .cancel = cancel, .timeout_ns = 1000};
  winnow_outputs* outputs;
  FAILS(winnow_session_run(session, &input, 1, &options, &outputs, &error), WINNOW_CANCELLED,
        "deadline");
  options.timeout_ns = INT64_MAX;
  winnow_cancel_set(cancel, true);
  FAILS(winnow_session_run(session, &input, 1, &options, &outputs, &error), WINNOW_CANCELLED,
        "cancelled");
  winnow_cancel_set(cancel, false);
  trips = 3;
  OK(winnow_session_run(session, &input, 1, &options, &outputs, &error));
  HOLDS(winnow_outputs_get(outputs, 0), int64_t, 6);
  winnow_outputs_release(outputs);
  winnow_cancel_release(cancel);
  winnow_session_release(session);
}

static void strings_sequences_maps_and_optionals_go_both_ways(void) {
  winnow_session* session =
      load(MODEL("g (map(string, float) m, seq(float[n]) s, optional(float[1]) o) =>"
                 "(seq(map(string, float)) zipped, seq(float[n]) t, optional(float[1]) p) {"
                 "row = ai.onnx.ml.DictVectorizer<string_vocabulary = [\"a\", \"b\"]>(m)"
                 "zipped = ai.onnx.ml.ZipMap<classlabels_strings = [\"no\", \"yes\"]>(row)"
                 "t = Identity(s) p = Identity(o) }"),
           kDefaults);
  const winnow_value entries[] = {VECTOR(NULL, WINNOW_STRING, 1, (&(winnow_string){"bcd", 1})),
                                  VECTOR(NULL, WINNOW_FLOAT32, 1, x)};
  const winnow_value inputs[] = {
      {.kind = WINNOW_MAP, .item_count = 2, .items = entries},
      {.kind = WINNOW_SEQUENCE, .dtype = WINNOW_FLOAT32, .item_count = 1, .items = entries + 1},
      {.kind = WINNOW_NONE}};
  winnow_outputs* outputs;
  OK(winnow_session_run(session, inputs, 3, NULL, &outputs, &error));
  const winnow_value* map = winnow_outputs_get(outputs, 0)->items;
  CHECK(map->kind == WINNOW_MAP && winnow_outputs_get(outputs, 1)->item_count == 1);
  SAME(((winnow_string*)map->items[0].data)[1].data, "yes");
  HOLDS(&map->items[1], float, 0, 5);
  HOLDS(winnow_outputs_get(outputs, 1)->items, float, 5);
  CHECK(winnow_outputs_get(outputs, 2)->kind == WINNOW_NONE);
  winnow_outputs_release(outputs);
  winnow_session_release(session);
}

// my.Head: the first `count` floats, and with a `label`, that too.
static winnow_status head_shapes(void* user_data, winnow_op_call* call,
                                 const winnow_op_arguments* arguments) {
  ++*(int*)user_data;
  winnow_value count, label;
  const winnow_status status = winnow_op_attribute(call, "count", WINNOW_INT64, false, &count);
  if (status != WINNOW_OK) return status;
  if (*(int64_t*)count.data > arguments->inputs[0].extents[0]) return winnow_op_fail(call, "short");
  winnow_op_set_workspace(call, 16);
  OK(winnow_op_add_output(call, WINNOW_FLOAT32, 1, count.data));
  OK(winnow_op_attribute(call, "label", WINNOW_STRING, false, &label));
  return label.kind == WINNOW_NONE ? WINNOW_OK : winnow_op_add_output(call, WINNOW_STRING, 0, NULL);
}

static winnow_status head_on_cpu(void* user_data, winnow_op_call* call,
                                 const winnow_op_arguments* arguments) {
  (void)user_data;
  const winnow_value* head = arguments->outputs;
  memcpy(head->data, arguments->inputs[0].data, head->extents[0] * sizeof(float));
  winnow_value label;
  OK(winnow_op_attribute(call, "label", WINNOW_STRING, false, &label));
  CHECK(winnow_op_set_string(call, 1, 1, (winnow_string){"", 0}) == WINNOW_INVALID_ARGUMENT);
  return winnow_op_set_string(call, 1, 0, *(winnow_string*)label.data);
}

static winnow_session* load_head(const char* model, const char* device, winnow_op_function cuda,
                                 int* calls) {
  const winnow_custom_op op = {sizeof op,   "my",        "Head", 0,    0,
                               head_shapes, head_on_cpu, cuda,   calls};
  return load(model, (winnow_session_options){.device = device,
                                              .custom_op_count = 1,
                                              .custom_ops = (const winnow_custom_op*[]){&op}});
}

static void a_custom_op_runs_and_can_refuse(void) {
  int calls = 0;
  winnow_session* session = load_head(MODEL("g (float[n] x) => (float[2] y, string z) {"
                                            "y, z = my.Head<count = 2, label = \"hi\">(x) }"),
                                      "cpu", NULL, &calls);
  const winnow_value input = VECTOR("x", WINNOW_FLOAT32, 4, x),
                     few = VECTOR("x", WINNOW_FLOAT32, 1, x);
  winnow_outputs* outputs;
  OK(winnow_session_run(session, &input, 1, NULL, &outputs, &error));
  HOLDS(winnow_outputs_get(outputs, 0), float, 5, 0);
  SAME(((winnow_string*)winnow_outputs_get(outputs, 1)->data)->data, "hi");
  CHECK(calls > 0);
  winnow_outputs_release(outputs);
  REFUSED(winnow_session_run(session, &few, 1, NULL, &outputs, &error), "short");
  winnow_session_release(session);

  session = load_head(MODEL("g (float[n] x) => (float[2] y) { y = my.Head<count = 2.0>(x) }"),
                      "cpu", NULL, &calls);
  FAILS(winnow_session_run(session, &input, 1, NULL, &outputs, &error), WINNOW_INVALID_MODEL,
        "count");
  winnow_session_release(session);
}

static void a_plan_lists_nodes_and_launches(void) {
  winnow_session* session = load(kGather, kDefaults);
  const winnow_value inputs[] = {VECTOR("x", WINNOW_FLOAT32, 4, x),
                                 VECTOR("i", WINNOW_INT64, 1, (int64_t[]){2})};
  winnow_plan* plan;
  OK(winnow_session_plan(session, inputs, 2, WINNOW_HAS_CUDA ? "cuda" : NULL, &plan, &error));
  winnow_session_release(session);
  const winnow_planned_node* node = plan->nodes[0];
  SAME(node->place, WINNOW_HAS_CUDA ? "cuda" : "cpu");
  SAME(node->inputs[1], "i");
  CHECK(node->inputs[2] == NULL && plan->nodes[1] == NULL);
  if (WINNOW_HAS_CUDA) {
    SAME(plan->segments[0]->launches[0]->nodes[0], "pick");
    CHECK(plan->segments[0]->downloads[0]->bytes == 4 && plan->segments[1] == NULL);
  }
  winnow_plan_release(plan);
}

#if WINNOW_HAS_CUDA
static winnow_value upload_x(const char* name) {
  static const int64_t kLength = 4;
  winnow_value value = {name, WINNOW_CUDA_TENSOR, WINNOW_FLOAT32, 1, &kLength, NULL, 0, NULL, NULL};
  CHECK(cudaMalloc(&value.data, sizeof x) == cudaSuccess);
  CHECK(cudaMemcpy(value.data, x, sizeof x, cudaMemcpyHostToDevice) == cudaSuccess);
  return value;
}

static void a_size_stays_on_the_device(void) {
  winnow_session* session = load(MODEL("g (float[4] x) => (int64[1, n] y) { y = NonZero(x) }"),
                                 (winnow_session_options){.device = "cuda"});
  const winnow_value input = upload_x("x");
  winnow_enqueue_options options = {.struct_size = sizeof options, .strict = true};
  CHECK(cudaStreamCreate(&options.stream) == cudaSuccess);
  winnow_run* run;
  OK(winnow_session_enqueue(session, &input, 1, &options, &run, &error));
  winnow_session_release(session);
  const winnow_value* early = winnow_outputs_get(winnow_run_outputs(run), 0);
  int64_t actual[2];
  cudaMemcpyAsync(actual, early->actual_extents, sizeof actual, cudaMemcpyDeviceToHost,
                  options.stream);
  cudaStreamSynchronize(options.stream);
  CHECK(early->kind == WINNOW_CUDA_TENSOR && early->extents[1] == 4 && actual[1] == 3);

  bool ready = false;
  winnow_outputs *on_device, *on_host;
  OK(winnow_run_ready(run, &ready, &error));
  OK(winnow_run_wait(run, &on_device, &error));
  const winnow_value* trimmed = winnow_outputs_get(on_device, 0);
  CHECK(ready && trimmed->extents[1] == 3 && trimmed->data == early->data);
  OK(winnow_run_download(run, &on_host, &error));
  winnow_run_release(run);
  HOLDS(winnow_outputs_get(on_host, 0), int64_t, 0, 2, 3);
  winnow_outputs_release(on_host);
  winnow_outputs_release(on_device);
  cudaStreamDestroy(options.stream);
  cudaFree(input.data);
}

static void weights_pools_and_buffers_are_the_callers(void) {
  winnow_pool* pool;
  FAILS(winnow_pool_create(winnow_gpu_count(), 0, &pool, &error), WINNOW_DEVICE_ERROR, "");
  OK(winnow_pool_create(0, 0, &pool, &error));
  const winnow_value weight = upload_x("w"), result = upload_x("y");
  winnow_session* session = load(
      kWeighted,
      (winnow_session_options){
          .device = "cuda", .pool = pool, .device_weight_count = 1, .device_weights = &weight});
  int64_t index = 3;
  const winnow_value input = VECTOR("i", WINNOW_INT64, 1, &index);
  const winnow_enqueue_options options = {.struct_size = sizeof options,
                                          .buffer_count = 1,
                                          .buffers = &(winnow_output_buffer){"y", result.data, 4}};
  winnow_run* run;
  OK(winnow_session_enqueue(session, &input, 1, &options, &run, &error));
  OK(winnow_run_wait(run, NULL, &error));
  winnow_run_release(run);
  float picked = 0;
  cudaMemcpy(&picked, result.data, sizeof picked, cudaMemcpyDeviceToHost);
  CHECK(picked == 8);

  index = 4;
  OK(winnow_session_enqueue(session, &input, 1, &options, &run, &error));
  REFUSED(winnow_run_wait(run, NULL, &error), "4");
  winnow_run_release(run);
  winnow_session_release(session);
  winnow_memory_stats stats = {.struct_size = sizeof stats};
  OK(winnow_pool_trim(pool, &error));
  OK(winnow_pool_memory(pool, &stats, &error));
  CHECK(stats.device_peak_bytes > 0 && stats.device_used_bytes == 0);
  winnow_pool_release(pool);
  cudaFree(weight.data);
  cudaFree(result.data);
}

static winnow_status head_on_cuda(void* user_data, winnow_op_call* call,
                                  const winnow_op_arguments* arguments) {
  (void)user_data, (void)call;
  const size_t bytes = arguments->outputs[0].extents[0] * sizeof(float);
  cudaMemcpyAsync(arguments->workspace, arguments->inputs[0].data, bytes, cudaMemcpyDeviceToDevice,
                  arguments->stream);
  cudaMemcpyAsync(arguments->outputs[0].data, arguments->workspace, bytes, cudaMemcpyDeviceToDevice,
                  arguments->stream);
  return WINNOW_OK;
}

static void a_custom_op_runs_on_the_gpu(void) {
  int calls = 0;
  winnow_session* session =
      load_head(MODEL("g (float[n] x) => (float[3] y) { y = my.Head<count = 3>(x) }"), "cuda",
                head_on_cuda, &calls);
  const winnow_value input = VECTOR("x", WINNOW_FLOAT32, 4, x);
  winnow_outputs* outputs;
  OK(winnow_session_run(session, &input, 1, NULL, &outputs, &error));
  HOLDS(winnow_outputs_get(outputs, 0), float, 5, 0, 7);
  winnow_outputs_release(outputs);
  winnow_session_release(session);
}
#endif

int main(void) {
  outputs_outlive_their_session();
  ports_are_as_declared();
  errors_name_their_cause();
  structs_of_other_versions_work();
  options_take_effect();
  batching_names_the_node_that_mixes_rows();
  warm_up_keeps_memory_within_the_limit();
  sessions_share_a_runtime_and_its_limit();
  warm_up_takes_values_and_nothing_has_gone_unseen();
  a_flag_or_a_timeout_ends_a_run();
  strings_sequences_maps_and_optionals_go_both_ways();
  a_custom_op_runs_and_can_refuse();
  a_plan_lists_nodes_and_launches();
#if WINNOW_HAS_CUDA
  a_size_stays_on_the_device();
  weights_pools_and_buffers_are_the_callers();
  a_custom_op_runs_on_the_gpu();
#endif
  return 0;
}

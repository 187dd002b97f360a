// winnow's C API, for C99 and later. It mirrors session.h, cuda.h and custom_op.h.
//
// - A function that can fail returns a status, and sets its results to null on failure. If `error`
//   is not null, it then receives the details, which the caller releases.
// - A struct that starts with `struct_size` may grow at its end. Zero it, and set that field to
//   its sizeof. Zero is every option's default, and a null pointer stands for all defaults.
// - A const pointer that winnow returns lasts as long as the handle that it came from.
// - Handles may be used from any thread and released in any order. Releasing null does nothing.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "winnow/export.h"

#ifdef __cplusplus
extern "C" {
#endif
// NOLINTBEGIN(modernize-use-using)

WINNOW_API const char* winnow_version(void);

// Errors

typedef enum winnow_status {
  WINNOW_OK = 0,
  WINNOW_INVALID_MODEL = 1,
  WINNOW_INVALID_ARGUMENT = 2,
  WINNOW_LIMIT_EXCEEDED = 3,
  WINNOW_CANCELLED = 4,
  WINNOW_RESOURCE_EXHAUSTED = 5,
  WINNOW_DEVICE_ERROR = 6,
  WINNOW_INTERNAL_ERROR = 7,
} winnow_status;

typedef struct winnow_error winnow_error;

WINNOW_API const char* winnow_error_message(const winnow_error* error);
// The node and op at fault, or "".
WINNOW_API const char* winnow_error_node(const winnow_error* error);
WINNOW_API const char* winnow_error_op(const winnow_error* error);
// Whether one integer is at fault, such as an index out of range.
WINNOW_API bool winnow_error_value(const winnow_error* error, int64_t* value);
WINNOW_API void winnow_error_release(winnow_error* error);

// Values

// Numbered as in ONNX's TensorProto. Types narrower than a byte take one byte each.
typedef int32_t winnow_dtype;
enum {
  WINNOW_UNDEFINED = 0,
  WINNOW_FLOAT32 = 1,
  WINNOW_UINT8 = 2,
  WINNOW_INT8 = 3,
  WINNOW_UINT16 = 4,
  WINNOW_INT16 = 5,
  WINNOW_INT32 = 6,
  WINNOW_INT64 = 7,
  WINNOW_STRING = 8,  // Each element is a winnow_string.
  WINNOW_BOOL = 9,
  WINNOW_FLOAT16 = 10,
  WINNOW_FLOAT64 = 11,
  WINNOW_UINT32 = 12,
  WINNOW_UINT64 = 13,
  WINNOW_COMPLEX64 = 14,
  WINNOW_COMPLEX128 = 15,
  WINNOW_BFLOAT16 = 16,
  WINNOW_FLOAT8E4M3FN = 17,
  WINNOW_FLOAT8E4M3FNUZ = 18,
  WINNOW_FLOAT8E5M2 = 19,
  WINNOW_FLOAT8E5M2FNUZ = 20,
  WINNOW_UINT4 = 21,
  WINNOW_INT4 = 22,
  WINNOW_FLOAT4E2M1 = 23,
  WINNOW_FLOAT8E8M0 = 24,
  WINNOW_UINT2 = 25,
  WINNOW_INT2 = 26,
  WINNOW_FLOAT6E2M3 = 27,
  WINNOW_FLOAT6E3M2 = 28,
};

// The bytes that one element takes; 0 for a number that is no type.
WINNOW_API size_t winnow_dtype_size(winnow_dtype dtype);

// Those that winnow returns also end in a null byte, which `size` does not count.
typedef struct winnow_string {
  const char* data;
  size_t size;
} winnow_string;

typedef int32_t winnow_kind;
enum {
  WINNOW_TENSOR = 0,  // Dense and row-major, in host memory.
  WINNOW_CUDA_TENSOR = 1,
  WINNOW_SEQUENCE = 2,  // `items` are tensors or maps.
  WINNOW_MAP = 3,       // `items` are two tensors of rank 1: keys and values.
  WINNOW_NONE = 4,      // An empty optional, or something absent.
};

// Describes a value and owns nothing. This struct never grows.
typedef struct winnow_value {
  const char* name;  // An input without one is matched by position.
  winnow_kind kind;
  winnow_dtype dtype;
  size_t rank;
  const int64_t* extents;
  void* data;
  size_t item_count;
  const struct winnow_value* items;
  // Only in winnow_run_outputs, where the shape depends on the data: `extents` is then its upper
  // bound, and this points to the actual extents in device memory.
  const int64_t* actual_extents;
} winnow_value;

// One value for each of a model's outputs, and their memory.
typedef struct winnow_outputs winnow_outputs;

// Null past the last one.
WINNOW_API const winnow_value* winnow_outputs_get(const winnow_outputs* outputs, size_t index);
WINNOW_API void winnow_outputs_release(winnow_outputs* outputs);

// GPUs and memory

WINNOW_API int winnow_gpu_count(void);

typedef struct winnow_memory_stats {
  size_t struct_size;
  int64_t host_used_bytes;
  int64_t host_cached_bytes;
  int64_t device_used_bytes;
  int64_t device_peak_bytes;
  int64_t device_reserved_bytes;
} winnow_memory_stats;

// One GPU's memory pool, for sessions to share. A limit of 0 is whatever the card has.
typedef struct winnow_pool winnow_pool;

WINNOW_API winnow_status winnow_pool_create(int device, int64_t limit_bytes, winnow_pool** pool,
                                            winnow_error** error);
WINNOW_API winnow_status winnow_pool_memory(const winnow_pool* pool, winnow_memory_stats* stats,
                                            winnow_error** error);
WINNOW_API winnow_status winnow_pool_trim(const winnow_pool* pool, winnow_error** error);
WINNOW_API void winnow_pool_release(winnow_pool* pool);

// Threads, host memory, and for each GPU a pool, library handles and compiled kernels, for sessions
// to share. Its options stand for those of the same names in theirs.
typedef struct winnow_runtime winnow_runtime;

typedef struct winnow_runtime_options {
  size_t struct_size;
  int32_t threads;
  int32_t reserved;
  int64_t max_host_bytes;
  int64_t max_device_bytes;  // On each GPU.
} winnow_runtime_options;

WINNOW_API winnow_status winnow_runtime_create(const winnow_runtime_options* options,
                                               winnow_runtime** runtime, winnow_error** error);
WINNOW_API winnow_status winnow_runtime_memory(const winnow_runtime* runtime,
                                               winnow_memory_stats* stats, winnow_error** error);
WINNOW_API winnow_status winnow_runtime_trim(const winnow_runtime* runtime, winnow_error** error);
WINNOW_API void winnow_runtime_release(winnow_runtime* runtime);

// Custom ops

struct CUstream_st;  // A pointer to it is a cudaStream_t.

// One call of one of a custom op's functions.
typedef struct winnow_op_call winnow_op_call;

// An optional input that is left out has the kind WINNOW_NONE.
typedef struct winnow_op_arguments {
  size_t input_count;
  const winnow_value* inputs;  // Without data, in a shape rule.
  size_t output_count;         // 0 in a shape rule.
  const winnow_value* outputs;
  struct CUstream_st* stream;
  void* workspace;
} winnow_op_arguments;

// Concurrent runs call it at the same time. Any status but WINNOW_OK ends the run with it.
typedef winnow_status (*winnow_op_function)(void* user_data, winnow_op_call* call,
                                            const winnow_op_arguments* arguments);

typedef struct winnow_custom_op {
  size_t struct_size;
  const char* domain;
  const char* name;
  int32_t first_opset;
  int32_t last_opset;
  winnow_op_function shape_rule;
  winnow_op_function cpu;
  winnow_op_function cuda;  // Optional. It must only enqueue on the stream, which may be capturing.
  void* user_data;
} winnow_custom_op;

// Reads a node's attribute as a tensor that lasts until the function returns, or as WINNOW_NONE if
// it is absent. Ask for WINNOW_INT64, WINNOW_FLOAT32 or WINNOW_STRING, as one value or as a list,
// or for WINNOW_UNDEFINED where the attribute is itself a tensor.
WINNOW_API winnow_status winnow_op_attribute(winnow_op_call* call, const char* name,
                                             winnow_dtype dtype, bool list, winnow_value* value);
// For a shape rule: declares the next output, and the scratch memory that `cuda` needs.
WINNOW_API winnow_status winnow_op_add_output(winnow_op_call* call, winnow_dtype dtype, size_t rank,
                                              const int64_t* extents);
WINNOW_API void winnow_op_set_workspace(winnow_op_call* call, int64_t bytes);
// For `cpu`: copies one element into an output of strings.
WINNOW_API winnow_status winnow_op_set_string(winnow_op_call* call, size_t output, int64_t position,
                                              winnow_string text);
// Gives the run's error a message. Returns WINNOW_INVALID_ARGUMENT, for the function to return.
WINNOW_API winnow_status winnow_op_fail(winnow_op_call* call, const char* message);

// Sessions

typedef enum winnow_log_level {
  WINNOW_LOG_DEBUG = 0,
  WINNOW_LOG_INFO = 1,
  WINNOW_LOG_WARNING = 2,
} winnow_log_level;

// Switches for comparing and debugging.
enum {
  WINNOW_REFERENCE_KERNELS = 1,
  WINNOW_NO_REWRITES = 2,
  WINNOW_NO_FUSION = 4,
  WINNOW_NO_CUDA_GRAPHS = 8,
  WINNOW_SEPARATE_BUFFERS = 16,
  WINNOW_TF32 = 32,  // Lets the GPU's convolutions and matrix products round floats to TF32.
};

typedef struct winnow_tuning {
  const char* name;
  int64_t value;
} winnow_tuning;

// Only the weights' device memory and what `user_data` points to must outlive the session.
typedef struct winnow_session_options {
  size_t struct_size;
  const char* device;  // "auto", "cpu", "cuda" or "cuda:N".
  int32_t threads;
  uint32_t switches;
  const winnow_pool* pool;
  void (*log)(void* user_data, winnow_log_level level, const char* message);
  void* log_user_data;

  int64_t max_host_bytes;
  int64_t max_device_bytes;
  int64_t max_nodes;
  int32_t max_rank;
  int32_t max_graph_nesting;
  int32_t max_function_depth;
  // Maps external weights rather than reading them. Their file must then stay as it is: a write
  // changes answers, and truncation ends the process.
  int32_t map_weights;

  size_t overridable_count;
  const char* const* overridable;  // Initializers that runs may give a value for.
  size_t device_weight_count;
  const winnow_value* device_weights;  // CUDA tensors that replace initializers of their names.
  size_t custom_op_count;
  const winnow_custom_op* const* custom_ops;
  size_t tuning_count;
  const winnow_tuning* tuning;

  const char* kernel_cache;  // The folder of compiled kernels. NULL: the default. "": none.
  const char* dump_kernels;  // A folder to write the source of each generated kernel to.

  const winnow_runtime* runtime;
} winnow_session_options;

typedef struct winnow_session winnow_session;

WINNOW_API winnow_status winnow_session_create(const char* path,
                                               const winnow_session_options* options,
                                               winnow_session** session, winnow_error** error);
// `folder` is where external weights lie, or null.
WINNOW_API winnow_status winnow_session_create_from_bytes(const void* model, size_t size,
                                                          const char* folder,
                                                          const winnow_session_options* options,
                                                          winnow_session** session,
                                                          winnow_error** error);
WINNOW_API void winnow_session_release(winnow_session* session);

// An input or output, as the model declares it.
typedef struct winnow_port {
  const char* name;
  const char* type;        // Such as "float[batch, 3]".
  winnow_kind kind;        // WINNOW_NONE where it is unknown.
  winnow_dtype dtype;      // Of the tensor, a sequence's items or a map's values.
  winnow_dtype key_dtype;  // Of a map, or of the maps in a sequence.
  int32_t rank;            // -1 where it is unknown.
  const int64_t* extents;  // -1 for a free axis.
  const char* const* axis_names;
  bool optional;  // Whether its type is optional.
  bool required;
} winnow_port;

// Null past the last one.
WINNOW_API const winnow_port* winnow_session_input(const winnow_session* session, size_t index);
WINNOW_API const winnow_port* winnow_session_output(const winnow_session* session, size_t index);
// Initializers that the model lists as inputs too, which runs may give a value for by name.
WINNOW_API const winnow_port* winnow_session_initializer_input(const winnow_session* session,
                                                               size_t index);

// Which GPU, or -1; and the card's name, or "CPU".
WINNOW_API int winnow_session_device_index(const winnow_session* session);
WINNOW_API const char* winnow_session_device_name(const winnow_session* session);

// WINNOW_OK if requests can be joined along their first axis, as batching.h describes. Otherwise
// WINNOW_INVALID_MODEL, with the reason and the node in `error`.
WINNOW_API winnow_status winnow_session_check_batching(const winnow_session* session,
                                                       winnow_error** error);

// Does the work of the first runs with these shapes. Only names and extents are read.
WINNOW_API winnow_status winnow_session_warm_up(const winnow_session* session,
                                                const winnow_value* shapes, size_t count,
                                                int concurrency, winnow_error** error);
// The same, with `values` for inputs whose elements matter to the work, such as K.
WINNOW_API winnow_status winnow_session_warm_up_with(const winnow_session* session,
                                                     const winnow_value* shapes, size_t count,
                                                     const winnow_value* values, size_t value_count,
                                                     int concurrency, winnow_error** error);
// How many finished runs have failed on the device with nobody waiting. Each is logged too.
WINNOW_API winnow_status winnow_session_unseen_errors(const winnow_session* session, int64_t* count,
                                                      winnow_error** error);
WINNOW_API winnow_status winnow_session_memory(const winnow_session* session,
                                               winnow_memory_stats* stats, winnow_error** error);
WINNOW_API winnow_status winnow_session_trim(const winnow_session* session, winnow_error** error);

// Runs

// A flag that ends runs with WINNOW_CANCELLED. It must outlive the calls that it is passed to.
typedef struct winnow_cancel winnow_cancel;

WINNOW_API winnow_status winnow_cancel_create(winnow_cancel** cancel, winnow_error** error);
// Safe in a signal handler.
WINNOW_API void winnow_cancel_set(winnow_cancel* cancel, bool cancelled);
WINNOW_API void winnow_cancel_release(winnow_cancel* cancel);

typedef struct winnow_run_stats {
  size_t struct_size;
  int64_t gpu_nodes;
  int64_t cpu_nodes;
  int64_t launches;
  int64_t waits;
  int32_t replayed;    // From a cached plan.
  int32_t cuda_graph;  // As one graph launch.
} winnow_run_stats;

typedef struct winnow_run_options {
  size_t struct_size;
  const winnow_cancel* cancel;
  int64_t timeout_ns;
  winnow_run_stats* stats;
} winnow_run_options;

// Takes host values, and blocks.
WINNOW_API winnow_status winnow_session_run(const winnow_session* session,
                                            const winnow_value* inputs, size_t count,
                                            const winnow_run_options* options,
                                            winnow_outputs** outputs, winnow_error** error);

// The caller's device memory for an output. It may be exactly where an input is.
typedef struct winnow_output_buffer {
  const char* name;
  void* data;
  int64_t bytes;
} winnow_output_buffer;

typedef struct winnow_enqueue_options {
  size_t struct_size;
  struct CUstream_st* stream;
  size_t buffer_count;
  const winnow_output_buffer* buffers;
  const winnow_run_options* run;
  int32_t strict;  // Refuse a plan that would block.
  int32_t reserved;
} winnow_enqueue_options;

// A run that is on a stream. Releasing it neither waits nor cancels.
typedef struct winnow_run winnow_run;

// Host inputs have been read when this returns; CUDA tensors are read in stream order.
WINNOW_API winnow_status winnow_session_enqueue(const winnow_session* session,
                                                const winnow_value* inputs, size_t count,
                                                const winnow_enqueue_options* options,
                                                winnow_run** run, winnow_error** error);
// CUDA tensors for later work on the same stream, without waiting.
WINNOW_API const winnow_outputs* winnow_run_outputs(const winnow_run* run);
WINNOW_API winnow_status winnow_run_ready(const winnow_run* run, bool* ready, winnow_error** error);
// Both wait, report what went wrong on the device, and give the outputs in their actual shapes:
// on the GPU, or copied to the host. `outputs` may be null in the first.
WINNOW_API winnow_status winnow_run_wait(const winnow_run* run, winnow_outputs** outputs,
                                         winnow_error** error);
WINNOW_API winnow_status winnow_run_download(const winnow_run* run, winnow_outputs** outputs,
                                             winnow_error** error);
WINNOW_API void winnow_run_release(winnow_run* run);

// Plans. plan.h describes the fields. Every list is an array of pointers that ends in null.

typedef struct winnow_planned_node {
  const char* name;
  const char* op;
  const char* place;  // "cpu", "cuda" or "host".
  const char* reason;
  int32_t region;
  int32_t depth;
  int64_t executions;
  const char* const* inputs;
  const char* const* outputs;
  const char* const* sources;
} winnow_planned_node;

typedef struct winnow_planned_transfer {
  const char* value;
  int64_t bytes;
} winnow_planned_transfer;

typedef struct winnow_planned_launch {
  const char* kernel;
  const char* const* nodes;
} winnow_planned_launch;

typedef struct winnow_planned_segment {
  const winnow_planned_transfer* const* uploads;
  const winnow_planned_launch* const* launches;
  const winnow_planned_transfer* const* downloads;
  int64_t arena_bytes;
  const char* wait_node;
  const char* wait_reason;
} winnow_planned_segment;

typedef struct winnow_plan {
  const winnow_planned_node* const* nodes;
  const winnow_planned_segment* const* segments;
  const char* incomplete;
  bool replayable;
} winnow_plan;

// What a run would do on `device`, which need not be present. Null: the session's own.
WINNOW_API winnow_status winnow_session_plan(const winnow_session* session,
                                             const winnow_value* inputs, size_t count,
                                             const char* device, winnow_plan** plan,
                                             winnow_error** error);
WINNOW_API void winnow_plan_release(winnow_plan* plan);

// NOLINTEND(modernize-use-using)
#ifdef __cplusplus
}
#endif

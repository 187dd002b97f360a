// The part of Triton's backend API, version 1.19, that this backend uses. No package has its
// headers, so the tests check these declarations by running in the real server.
#pragma once

#include <cstddef>
#include <cstdint>

// NOLINTBEGIN(readability-identifier-naming, performance-enum-size)
extern "C" {

struct TRITONSERVER_Error;
struct TRITONSERVER_Message;
struct TRITONBACKEND_Backend;
struct TRITONBACKEND_Model;
struct TRITONBACKEND_ModelInstance;
struct TRITONBACKEND_Request;
struct TRITONBACKEND_Input;
struct TRITONBACKEND_Response;
struct TRITONBACKEND_Output;
}

namespace winnow::triton {

inline constexpr uint32_t kApiMajor = 1;
inline constexpr uint32_t kConfigVersion = 1;
inline constexpr uint32_t kReleaseAll = 1;
inline constexpr uint32_t kFinalResponse = 1;

enum class ErrorCode : int { kInternal = 1, kInvalidArgument = 3, kUnavailable = 4, kUnsupported };
enum class LogLevel : int { kInfo, kWarning, kError, kVerbose };
enum class MemoryType : int { kCpu, kPinned, kGpu };
enum class InstanceKind : int { kAuto, kCpu, kGpu, kModel };
enum class DataType : int { kInvalid };  // data_types.h has the others.

using Status = TRITONSERVER_Error*;  // Null for success.

extern "C" {

Status TRITONSERVER_ErrorNew(ErrorCode code, const char* message);
void TRITONSERVER_ErrorDelete(Status error);
ErrorCode TRITONSERVER_ErrorCode(Status error);
const char* TRITONSERVER_ErrorMessage(Status error);
Status TRITONSERVER_LogMessage(LogLevel level, const char* file, int line, const char* message);
bool TRITONSERVER_LogIsEnabled(LogLevel level);
Status TRITONSERVER_MessageNewFromSerializedJson(TRITONSERVER_Message** message, const char* json,
                                                 size_t size);
Status TRITONSERVER_MessageSerializeToJson(TRITONSERVER_Message* message, const char** json,
                                           size_t* size);
Status TRITONSERVER_MessageDelete(TRITONSERVER_Message* message);

Status TRITONBACKEND_ApiVersion(uint32_t* major, uint32_t* minor);
Status TRITONBACKEND_BackendConfig(TRITONBACKEND_Backend* backend, TRITONSERVER_Message** config);
Status TRITONBACKEND_BackendState(TRITONBACKEND_Backend* backend, void** state);
Status TRITONBACKEND_BackendSetState(TRITONBACKEND_Backend* backend, void* state);

Status TRITONBACKEND_ModelBackend(TRITONBACKEND_Model* model, TRITONBACKEND_Backend** backend);
Status TRITONBACKEND_ModelVersion(TRITONBACKEND_Model* model, uint64_t* version);
Status TRITONBACKEND_ModelRepository(TRITONBACKEND_Model* model, int* kind, const char** folder);
Status TRITONBACKEND_ModelAutoCompleteConfig(TRITONBACKEND_Model* model, bool* completes);
Status TRITONBACKEND_ModelConfig(TRITONBACKEND_Model* model, uint32_t version,
                                 TRITONSERVER_Message** config);
Status TRITONBACKEND_ModelSetConfig(TRITONBACKEND_Model* model, uint32_t version,
                                    TRITONSERVER_Message* config);
Status TRITONBACKEND_ModelState(TRITONBACKEND_Model* model, void** state);
Status TRITONBACKEND_ModelSetState(TRITONBACKEND_Model* model, void* state);

Status TRITONBACKEND_ModelInstanceModel(TRITONBACKEND_ModelInstance* instance,
                                        TRITONBACKEND_Model** model);
Status TRITONBACKEND_ModelInstanceKind(TRITONBACKEND_ModelInstance* instance, InstanceKind* kind);
Status TRITONBACKEND_ModelInstanceDeviceId(TRITONBACKEND_ModelInstance* instance, int32_t* gpu);
Status TRITONBACKEND_ModelInstanceState(TRITONBACKEND_ModelInstance* instance, void** state);
Status TRITONBACKEND_ModelInstanceSetState(TRITONBACKEND_ModelInstance* instance, void* state);
Status TRITONBACKEND_ModelInstanceReportStatistics(TRITONBACKEND_ModelInstance* instance,
                                                   TRITONBACKEND_Request* request, bool success,
                                                   uint64_t start_ns, uint64_t run_start_ns,
                                                   uint64_t run_end_ns, uint64_t end_ns);
Status TRITONBACKEND_ModelInstanceReportBatchStatistics(TRITONBACKEND_ModelInstance* instance,
                                                        uint64_t rows, uint64_t start_ns,
                                                        uint64_t run_start_ns, uint64_t run_end_ns,
                                                        uint64_t end_ns);

Status TRITONBACKEND_RequestInputCount(TRITONBACKEND_Request* request, uint32_t* count);
Status TRITONBACKEND_RequestInputByIndex(TRITONBACKEND_Request* request, uint32_t index,
                                         TRITONBACKEND_Input** input);
Status TRITONBACKEND_RequestOutputCount(TRITONBACKEND_Request* request, uint32_t* count);
Status TRITONBACKEND_RequestOutputName(TRITONBACKEND_Request* request, uint32_t index,
                                       const char** name);
Status TRITONBACKEND_RequestOutputBufferProperties(TRITONBACKEND_Request* request, const char* name,
                                                   size_t* bytes, MemoryType* memory,
                                                   int64_t* device);
Status TRITONBACKEND_RequestRelease(TRITONBACKEND_Request* request, uint32_t flags);
Status TRITONBACKEND_InputProperties(TRITONBACKEND_Input* input, const char** name, DataType* type,
                                     const int64_t** shape, uint32_t* rank, uint64_t* bytes,
                                     uint32_t* buffers);
Status TRITONBACKEND_InputBuffer(TRITONBACKEND_Input* input, uint32_t index, const void** data,
                                 uint64_t* bytes, MemoryType* memory, int64_t* device);

Status TRITONBACKEND_ResponseNew(TRITONBACKEND_Response** response, TRITONBACKEND_Request* request);
Status TRITONBACKEND_ResponseOutput(TRITONBACKEND_Response* response, TRITONBACKEND_Output** output,
                                    const char* name, DataType type, const int64_t* shape,
                                    uint32_t rank);
Status TRITONBACKEND_OutputBuffer(TRITONBACKEND_Output* output, void** data, uint64_t bytes,
                                  MemoryType* memory, int64_t* device);
Status TRITONBACKEND_ResponseSend(TRITONBACKEND_Response* response, uint32_t flags, Status error);
}

}  // namespace winnow::triton
// NOLINTEND(readability-identifier-naming, performance-enum-size)

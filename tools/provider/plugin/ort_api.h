#pragma once

#include <cstddef>
#include <cstdint>

/// The part of ONNX Runtime's C interface that the plug-in uses, as of release 1.24, under the interface's own names.
/// Its wheel has no headers. A test compares each declaration with the real one, where that is at hand.
namespace onnxc::provider {

inline constexpr uint32_t ort_api_version = 24;

struct OrtAllocator;
struct OrtApi;
struct OrtDataTransferImpl;
struct OrtEpApi;
struct OrtEpDevice;
struct OrtEpGraphSupportInfo;
struct OrtGraph;
struct OrtHardwareDevice;
struct OrtKernelContext;
struct OrtKeyValuePairs;
struct OrtLogger;
struct OrtMemoryInfo;
struct OrtModelEditorApi;
struct OrtNode;
struct OrtNodeComputeContext;
struct OrtOpAttr;
struct OrtSessionOptions;
struct OrtStatus;
struct OrtTensorTypeAndShapeInfo;
struct OrtTypeInfo;
struct OrtValue;
struct OrtValueInfo;

enum OrtErrorCode : uint32_t { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2 };
enum OrtLoggingLevel : uint32_t { ORT_LOGGING_LEVEL_INFO = 1, ORT_LOGGING_LEVEL_WARNING = 2 };
enum OrtHardwareDeviceType : uint32_t { OrtHardwareDeviceType_CPU = 0 };
enum ONNXType : uint32_t { ONNX_TYPE_TENSOR = 1 };
enum ONNXTensorElementDataType : uint32_t {
  ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT4E2M1 = 23,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2 = 24,
  ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2 = 25
};
enum OrtOpAttrType : uint32_t {
  ORT_OP_ATTR_INT = 1,
  ORT_OP_ATTR_INTS = 2,
  ORT_OP_ATTR_FLOAT = 3,
  ORT_OP_ATTR_FLOATS = 4,
  ORT_OP_ATTR_STRING = 5,
  ORT_OP_ATTR_STRINGS = 6,
  ORT_OP_ATTR_GRAPH = 7,
  ORT_OP_ATTR_TENSOR = 8
};

struct OrtApiBase {
  const OrtApi* (*GetApi)(uint32_t);
  const char* (*GetVersionString)();
};

struct OrtNodeFusionOptions {
  uint32_t ort_version_supported;
  bool drop_constant_initializers;
};

struct OrtNodeComputeInfo {
  uint32_t ort_version_supported;
  OrtStatus* (*CreateState)(OrtNodeComputeInfo*, OrtNodeComputeContext*, void**);
  OrtStatus* (*Compute)(OrtNodeComputeInfo*, void*, OrtKernelContext*);
  void (*ReleaseState)(OrtNodeComputeInfo*, void*);
};

// In these two, an array stands for optional functions, which stay null.

struct OrtEp {
  uint32_t ort_version_supported;
  const char* (*GetName)(const OrtEp*);
  OrtStatus* (*GetCapability)(OrtEp*, const OrtGraph*, OrtEpGraphSupportInfo*);
  OrtStatus* (*Compile)(OrtEp*, const OrtGraph**, const OrtNode**, size_t, OrtNodeComputeInfo**, OrtNode**);
  void (*ReleaseNodeComputeInfos)(OrtEp*, OrtNodeComputeInfo**, size_t);
  void* unused[10];
};

struct OrtEpFactory {
  uint32_t ort_version_supported;
  const char* (*GetName)(const OrtEpFactory*);
  const char* (*GetVendor)(const OrtEpFactory*);
  OrtStatus* (*GetSupportedDevices)(OrtEpFactory*, const OrtHardwareDevice* const*, size_t, OrtEpDevice**, size_t,
                                    size_t*);
  OrtStatus* (*CreateEp)(OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const*, size_t,
                         const OrtSessionOptions*, const OrtLogger*, OrtEp**);
  void (*ReleaseEp)(OrtEpFactory*, OrtEp*);
  uint32_t (*GetVendorId)(const OrtEpFactory*);
  const char* (*GetVersion)(const OrtEpFactory*);
  void* unused_validation[1];
  OrtStatus* (*CreateAllocator)(OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*, OrtAllocator**);
  void (*ReleaseAllocator)(OrtEpFactory*, OrtAllocator*);
  OrtStatus* (*CreateDataTransfer)(OrtEpFactory*, OrtDataTransferImpl**);
  bool (*IsStreamAware)(const OrtEpFactory*);
  void* unused[5];
};

/// The function at a position of one of the host's tables. Those only ever grow at their ends.
template <class Table, size_t position, class Signature>
struct Function {};

namespace ort {

constexpr Function<OrtApi, 0, OrtStatus*(OrtErrorCode, const char*)> CreateStatus;
constexpr Function<OrtApi, 2, const char*(const OrtStatus*)> GetErrorMessage;
constexpr Function<OrtApi, 93, void(OrtStatus*)> ReleaseStatus;
constexpr Function<OrtApi, 247,
                   OrtStatus*(const OrtLogger*, OrtLoggingLevel, const char*, const char*, int, const char*)>
    Logger_LogMessage;
constexpr Function<OrtApi, 379, OrtStatus*(const OrtSessionOptions*, OrtKeyValuePairs**)>
    GetSessionOptionsConfigEntries;
constexpr Function<OrtApi, 298, void(const OrtKeyValuePairs*, const char* const**, const char* const**, size_t*)>
    GetKeyValuePairs;
constexpr Function<OrtApi, 300, void(OrtKeyValuePairs*)> ReleaseKeyValuePairs;
constexpr Function<OrtApi, 307, OrtHardwareDeviceType(const OrtHardwareDevice*)> HardwareDevice_Type;
constexpr Function<OrtApi, 291, const OrtModelEditorApi*()> GetModelEditorApi;
constexpr Function<OrtApi, 317, const OrtEpApi*()> GetEpApi;

constexpr Function<OrtApi, 334, OrtStatus*(const OrtGraph*, const char**)> Graph_GetModelPath;
constexpr Function<OrtApi, 335, OrtStatus*(const OrtGraph*, int64_t*)> Graph_GetOnnxIRVersion;
constexpr Function<OrtApi, 336, OrtStatus*(const OrtGraph*, size_t*)> Graph_GetNumOperatorSets;
constexpr Function<OrtApi, 337, OrtStatus*(const OrtGraph*, const char**, int64_t*, size_t)> Graph_GetOperatorSets;
constexpr Function<OrtApi, 338, OrtStatus*(const OrtGraph*, size_t*)> Graph_GetNumInputs;
constexpr Function<OrtApi, 339, OrtStatus*(const OrtGraph*, const OrtValueInfo**, size_t)> Graph_GetInputs;
constexpr Function<OrtApi, 340, OrtStatus*(const OrtGraph*, size_t*)> Graph_GetNumOutputs;
constexpr Function<OrtApi, 341, OrtStatus*(const OrtGraph*, const OrtValueInfo**, size_t)> Graph_GetOutputs;
constexpr Function<OrtApi, 342, OrtStatus*(const OrtGraph*, size_t*)> Graph_GetNumInitializers;
constexpr Function<OrtApi, 343, OrtStatus*(const OrtGraph*, const OrtValueInfo**, size_t)> Graph_GetInitializers;
constexpr Function<OrtApi, 344, OrtStatus*(const OrtGraph*, size_t*)> Graph_GetNumNodes;
constexpr Function<OrtApi, 345, OrtStatus*(const OrtGraph*, const OrtNode**, size_t)> Graph_GetNodes;
constexpr Function<OrtApi, 346, OrtStatus*(const OrtGraph*, const OrtNode**)> Graph_GetParentNode;

constexpr Function<OrtApi, 348, OrtStatus*(const OrtNode*, size_t*)> Node_GetId;
constexpr Function<OrtApi, 349, OrtStatus*(const OrtNode*, const char**)> Node_GetName;
constexpr Function<OrtApi, 350, OrtStatus*(const OrtNode*, const char**)> Node_GetOperatorType;
constexpr Function<OrtApi, 351, OrtStatus*(const OrtNode*, const char**)> Node_GetDomain;
constexpr Function<OrtApi, 353, OrtStatus*(const OrtNode*, size_t*)> Node_GetNumInputs;
constexpr Function<OrtApi, 354, OrtStatus*(const OrtNode*, const OrtValueInfo**, size_t)> Node_GetInputs;
constexpr Function<OrtApi, 355, OrtStatus*(const OrtNode*, size_t*)> Node_GetNumOutputs;
constexpr Function<OrtApi, 356, OrtStatus*(const OrtNode*, const OrtValueInfo**, size_t)> Node_GetOutputs;
constexpr Function<OrtApi, 357, OrtStatus*(const OrtNode*, size_t*)> Node_GetNumImplicitInputs;
constexpr Function<OrtApi, 358, OrtStatus*(const OrtNode*, const OrtValueInfo**, size_t)> Node_GetImplicitInputs;
constexpr Function<OrtApi, 359, OrtStatus*(const OrtNode*, size_t*)> Node_GetNumAttributes;
constexpr Function<OrtApi, 360, OrtStatus*(const OrtNode*, const OrtOpAttr**, size_t)> Node_GetAttributes;
constexpr Function<OrtApi, 365, OrtStatus*(const OrtNode*, size_t*)> Node_GetNumSubgraphs;
constexpr Function<OrtApi, 366, OrtStatus*(const OrtNode*, const OrtGraph**, size_t, const char**)> Node_GetSubgraphs;
constexpr Function<OrtApi, 368, OrtStatus*(const OrtNode*, const char**)> Node_GetEpName;

constexpr Function<OrtApi, 211, OrtStatus*(const char*, const void*, int, OrtOpAttrType, OrtOpAttr**)> CreateOpAttr;
constexpr Function<OrtApi, 212, void(OrtOpAttr*)> ReleaseOpAttr;
constexpr Function<OrtApi, 272, OrtStatus*(const OrtOpAttr*, OrtOpAttrType, void*, size_t, size_t*)> ReadOpAttr;
constexpr Function<OrtApi, 362, OrtStatus*(const OrtOpAttr*, OrtValue**)> OpAttr_GetTensorAttributeAsOrtValue;
constexpr Function<OrtApi, 363, OrtStatus*(const OrtOpAttr*, OrtOpAttrType*)> OpAttr_GetType;
constexpr Function<OrtApi, 364, OrtStatus*(const OrtOpAttr*, const char**)> OpAttr_GetName;

constexpr Function<OrtApi, 289, OrtStatus*(const OrtValueInfo*, const char**)> GetValueInfoName;
constexpr Function<OrtApi, 290, OrtStatus*(const OrtValueInfo*, const OrtTypeInfo**)> GetValueInfoTypeInfo;
constexpr Function<OrtApi, 326, OrtStatus*(const OrtValueInfo*, const OrtValue**)> ValueInfo_GetInitializerValue;
constexpr Function<OrtApi, 331, OrtStatus*(const OrtValueInfo*, bool*)> ValueInfo_IsConstantInitializer;
constexpr Function<OrtApi, 332, OrtStatus*(const OrtValueInfo*, bool*)> ValueInfo_IsFromOuterScope;
constexpr Function<OrtApi, 55, OrtStatus*(const OrtTypeInfo*, const OrtTensorTypeAndShapeInfo**)>
    CastTypeInfoToTensorInfo;
constexpr Function<OrtApi, 56, OrtStatus*(const OrtTypeInfo*, ONNXType*)> GetOnnxTypeFromTypeInfo;
constexpr Function<OrtApi, 60, OrtStatus*(const OrtTensorTypeAndShapeInfo*, ONNXTensorElementDataType*)>
    GetTensorElementType;
constexpr Function<OrtApi, 61, OrtStatus*(const OrtTensorTypeAndShapeInfo*, size_t*)> GetDimensionsCount;
constexpr Function<OrtApi, 62, OrtStatus*(const OrtTensorTypeAndShapeInfo*, int64_t*, size_t)> GetDimensions;
constexpr Function<OrtApi, 63, OrtStatus*(const OrtTensorTypeAndShapeInfo*, const char**, size_t)>
    GetSymbolicDimensions;
constexpr Function<OrtApi, 390, bool(const OrtTensorTypeAndShapeInfo*)> TensorTypeAndShape_HasShape;

constexpr Function<OrtApi, 414, OrtStatus*(const OrtValue*, ONNXTensorElementDataType*, const int64_t**, size_t*)>
    GetTensorElementTypeAndShapeDataReference;
constexpr Function<OrtApi, 378, OrtStatus*(const OrtValue*, const void**)> GetTensorData;
constexpr Function<OrtApi, 51, OrtStatus*(OrtValue*, void**)> GetTensorMutableData;
constexpr Function<OrtApi, 53, OrtStatus*(const OrtValue*, size_t*)> GetStringTensorDataLength;
constexpr Function<OrtApi, 54, OrtStatus*(const OrtValue*, void*, size_t, size_t*, size_t)> GetStringTensorContent;
constexpr Function<OrtApi, 252, OrtStatus*(OrtValue*, size_t, size_t, char**)> GetResizedStringTensorElementBuffer;
constexpr Function<OrtApi, 96, void(OrtValue*)> ReleaseValue;

constexpr Function<OrtApi, 90, OrtStatus*(const OrtKernelContext*, size_t, const OrtValue**)> KernelContext_GetInput;
constexpr Function<OrtApi, 91, OrtStatus*(OrtKernelContext*, size_t, const int64_t*, size_t, OrtValue**)>
    KernelContext_GetOutput;
constexpr Function<OrtApi, 274, OrtStatus*(const OrtKernelContext*, void (*)(void*, size_t), size_t, size_t, void*)>
    KernelContext_ParallelFor;

constexpr Function<OrtEpApi, 0,
                   OrtStatus*(OrtEpFactory*, const OrtHardwareDevice*, const OrtKeyValuePairs*, const OrtKeyValuePairs*,
                              OrtEpDevice**)>
    CreateEpDevice;
constexpr Function<OrtEpApi, 2,
                   OrtStatus*(OrtEpGraphSupportInfo*, const OrtNode* const*, size_t, const OrtNodeFusionOptions*)>
    EpGraphSupportInfo_AddNodesToFuse;
constexpr Function<OrtModelEditorApi, 6,
                   OrtStatus*(const char*, const char*, const char*, const char* const*, size_t, const char* const*,
                              size_t, OrtOpAttr**, size_t, OrtNode**)>
    CreateNode;

}  // namespace ort
}  // namespace onnxc::provider

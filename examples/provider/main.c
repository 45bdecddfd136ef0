/* Registers the plug-in beside a custom operator, through ONNX Runtime's C interface, and runs a model whose input "x"
 * and output "y" are matrices of 2 x 2:
 *
 *   cc main.c -lonnxruntime -o host && ./host lib/libonnxruntime_ep_onnx_compile.so model.onnx
 */
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const OrtApi* api;

static void check(OrtStatus* status) {
  if (status == NULL) return;
  fprintf(stderr, "%s\n", api->GetErrorMessage(status));
  exit(1);
}

/* The custom operator negates a matrix of 2 x 2. It infers no shape, so its result has no known rank. */
static void negate(void* kernel, OrtKernelContext* context) {
  const int64_t shape[] = {2, 2};
  const OrtValue* input;
  OrtValue* output;
  const float* from;
  float* to;
  check(api->KernelContext_GetInput(context, 0, &input));
  check(api->KernelContext_GetOutput(context, 0, shape, 2, &output));
  check(api->GetTensorData(input, (const void**)&from));
  check(api->GetTensorMutableData(output, (void**)&to));
  for (int k = 0; k < 4; ++k) to[k] = -from[k];
}
static void* create(const OrtCustomOp* op, const OrtApi* given, const OrtKernelInfo* info) { return (void*)op; }
static void destroy(void* kernel) {}
static const char* name(const OrtCustomOp* op) { return "Negate"; }
static const char* any_provider(const OrtCustomOp* op) { return NULL; }
static size_t one(const OrtCustomOp* op) { return 1; }
static OrtCustomOpInputOutputCharacteristic required(const OrtCustomOp* op, size_t k) { return INPUT_OUTPUT_REQUIRED; }
static ONNXTensorElementDataType real(const OrtCustomOp* op, size_t k) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; }

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  OrtEnv* env;
  OrtSessionOptions* options;
  check(api->CreateEnv(ORT_LOGGING_LEVEL_INFO, "host", &env));
  check(api->CreateSessionOptions(&options));
  check(api->SetSessionLogSeverityLevel(options, ORT_LOGGING_LEVEL_INFO));

  const OrtCustomOp op = {.version = 8,
                          .CreateKernel = create,
                          .GetName = name,
                          .GetExecutionProviderType = any_provider,
                          .GetInputType = real,
                          .GetInputTypeCount = one,
                          .GetOutputType = real,
                          .GetOutputTypeCount = one,
                          .KernelCompute = negate,
                          .KernelDestroy = destroy,
                          .GetInputCharacteristic = required,
                          .GetOutputCharacteristic = required};
  OrtCustomOpDomain* domain;
  check(api->CreateCustomOpDomain("custom", &domain));
  check(api->CustomOpDomain_Add(domain, &op));
  check(api->AddCustomOpDomain(options, domain));

  const OrtEpDevice* const* devices;
  size_t count;
  check(api->RegisterExecutionProviderLibrary(env, "onnx-compile", argv[1]));
  check(api->GetEpDevices(env, &devices, &count));
  for (size_t k = 0; k < count; ++k) {
    if (strcmp(api->EpDevice_EpName(devices[k]), "OnnxCompileExecutionProvider") == 0)
      check(api->SessionOptionsAppendExecutionProvider_V2(options, env, &devices[k], 1, NULL, NULL, 0));
  }

  float x[] = {1, 0, 0, 1};
  const int64_t shape[] = {2, 2};
  const char *input_name = "x", *output_name = "y";
  OrtSession* session;
  OrtMemoryInfo* memory;
  OrtValue *input, *output = NULL;
  const float* y;
  check(api->CreateSession(env, argv[2], options, &session));
  check(api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
  check(api->CreateTensorWithDataAsOrtValue(memory, x, sizeof x, shape, 2, real(NULL, 0), &input));
  check(api->Run(session, NULL, &input_name, (const OrtValue* const*)&input, 1, &output_name, 1, &output));
  check(api->GetTensorData(output, (const void**)&y));
  printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);

  api->ReleaseValue(output);
  api->ReleaseValue(input);
  api->ReleaseMemoryInfo(memory);
  api->ReleaseSession(session);
  api->ReleaseSessionOptions(options);
  api->ReleaseCustomOpDomain(domain);
  api->ReleaseEnv(env);
  return 0;
}

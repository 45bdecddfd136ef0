/* Runs an OpenCL model from float32 [2, 3] to the same on buffers and a queue of its own, from stdin to stdout. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>

#include "model.h"

int main(void) {
  float numbers[6];
  const int64_t shape[] = {2, 3};
  onnxc_model* model = NULL;
  onnxc_session* session = NULL;
  if (fread(numbers, sizeof numbers, 1, stdin) != 1 || model_load(NULL, &model, NULL) != ONNXC_OK) return 1;

  const cl_context context = model_get_device_context(model);
  cl_device_id device = NULL;
  clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof(void*), (void*)&device, NULL);
  const cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
  const cl_mem x = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof numbers, NULL, NULL);
  const cl_mem y = clCreateBuffer(context, CL_MEM_READ_WRITE, sizeof numbers, NULL, NULL);
  if (model_create_session(model, NULL, &session, NULL) || model_set_stream(session, queue, NULL)) return 2;

  onnxc_value input = onnxc_input(NULL, ONNXC_FLOAT32, 2, shape, x);
  onnxc_value output = onnxc_output(NULL, x, sizeof numbers);
  input.kind = output.kind = ONNXC_DEVICE_TENSOR;
  if (model_run(session, &input, 1, &output, 1, NULL) != ONNXC_INVALID_ARGUMENT) return 3;
  output.buffer = y;
  clEnqueueWriteBuffer(queue, x, CL_FALSE, 0, sizeof numbers, numbers, 0, NULL, NULL);
  if (model_run(session, &input, 1, &output, 1, NULL) != ONNXC_OK) return 4;
  model_free_model(model);
  model_free_session(session);

  clEnqueueReadBuffer(queue, y, CL_TRUE, 0, sizeof numbers, numbers, 0, NULL, NULL);
  clReleaseMemObject(x);
  clReleaseMemObject(y);
  clReleaseCommandQueue(queue);
  return fwrite(numbers, sizeof numbers, 1, stdout) == 1 ? 0 : 5;
}

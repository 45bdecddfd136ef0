// For artifacts that run on the CPU alone.

#include "backends/runtime/device/device.h"

namespace onnxc::runtime::device {

bool is_linked() { return false; }

onnxc_status open(const Code&, int64_t, Context**, onnxc_error*) { return ONNXC_UNSUPPORTED; }
void close(Context*) {}
void* native_context(const Context*) { return nullptr; }
onnxc_status allocate(Context*, int64_t, char**, onnxc_error*) { return ONNXC_UNSUPPORTED; }
void release(Context*, char*) {}
onnxc_status create_queue(Context*, void*, Queue**, onnxc_error*) { return ONNXC_UNSUPPORTED; }
void free_queue(Queue*) {}
onnxc_status borrow(Queue*, const void*, int64_t, char**, onnxc_error*) { return ONNXC_UNSUPPORTED; }
void forget_borrowed(Queue*) {}
onnxc_status launch(Queue*, const Call&, onnxc_error*) { return ONNXC_UNSUPPORTED; }
onnxc_status copy(Queue*, char*, const char*, int64_t, onnxc_error*) { return ONNXC_UNSUPPORTED; }
onnxc_status clear(Queue*, char*, int64_t, onnxc_error*) { return ONNXC_UNSUPPORTED; }
onnxc_status upload(Queue*, char*, const char*, int64_t, onnxc_error*) { return ONNXC_UNSUPPORTED; }
onnxc_status download(Queue*, char*, const char*, int64_t, onnxc_error*) { return ONNXC_UNSUPPORTED; }
onnxc_status finish(Queue*, onnxc_error*) { return ONNXC_UNSUPPORTED; }

}  // namespace onnxc::runtime::device

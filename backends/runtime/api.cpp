// The C interface. The compiler puts the model's prefix in the place of "model" in these symbols.

#include "backends/runtime/bundles.h"
#include "backends/runtime/machine.h"
#include "backends/runtime/text.h"

using namespace onnxc::runtime;

extern "C" [[gnu::visibility("hidden")]] const Program model_program;

struct onnxc_model {
  const Program& program = model_program;
};

/// It needs only the library's tables, so it may outlive its model.
struct onnxc_session : Session {
  explicit onnxc_session(const Program& program) : Session(program), bundles(program) {}
  Bundles bundles;
};

namespace {

onnxc_status refuse_null(const char* parameter, onnxc_error* error) {
  return fail(error, ONNXC_INVALID_ARGUMENT, "%s is NULL", parameter);
}

template <class... Arguments>
onnxc_status call(onnxc_session* session, onnxc_error* error, Arguments... arguments) {
  if (session == nullptr) return refuse_null("session", error);
  return model_program.has_bundles != 0 ? session->bundles.call(*session, arguments..., error)
                                        : session->call(arguments..., error);
}

onnxc_status check_cpu(onnxc_error* error) {
  Text missing;
  for (const char* feature : model_program.features) {
    if (!has_feature(feature)) missing.add(" %s", feature);
  }
  if (*missing.c_str() == '\0') return ONNXC_OK;
  return fail(error, ONNXC_UNSUPPORTED,
              "this CPU lacks instructions that the model needs:%s; compile it again here, or with --mcpu for this CPU",
              missing.c_str());
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const onnxc_model_info* model_get_info() { return &model_program.info; }

onnxc_status model_load(const onnxc_model_options* options, onnxc_model** model, onnxc_error* error) {
  if (model == nullptr) return refuse_null("model", error);
  *model = nullptr;
  if (options != nullptr) {
    if (const onnxc_status status = check_struct(options, sizeof *options, "onnxc_model_options", error)) return status;
  }
  if (const onnxc_status status = check_cpu(error)) return status;
  prefer_huge_pages(model_program.weights.items, static_cast<int64_t>(model_program.weights.count));
  *model = create<onnxc_model>();
  return *model != nullptr ? ONNXC_OK : fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate a model");
}

void model_free_model(onnxc_model* model) {
  if (model != nullptr) destroy(model);
}

void model_free_session(onnxc_session* session) {
  if (session != nullptr) destroy(session);
}

onnxc_status model_create_session(const onnxc_model* model, const onnxc_session_options* options,
                                  onnxc_session** session, onnxc_error* error) {
  if (session == nullptr) return refuse_null("session", error);
  *session = nullptr;
  if (model == nullptr) return refuse_null("model", error);
  if (&model->program != &model_program)
    return fail(error, ONNXC_INVALID_ARGUMENT, "another library loaded this model");
  if (options != nullptr) {
    if (const onnxc_status status = check_struct(options, sizeof *options, "onnxc_session_options", error)) {
      return status;
    }
  }
  const int64_t threads = options == nullptr ? 0 : options->threads;
  if (threads < 0 || threads > most_threads) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "threads is %ld, expected 0 to %ld", threads, most_threads);
  }
  auto* created = create<onnxc_session>(model_program);
  if (created == nullptr || (model_program.has_bundles != 0 && !created->bundles.allocate())) {
    model_free_session(created);
    return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate a session");
  }
  if (const onnxc_status status = created->start(threads != 0 ? threads : min(usable_cpus(), most_threads), error)) {
    destroy(created);
    return status;
  }
  *session = created;
  return ONNXC_OK;
}

onnxc_status model_run(onnxc_session* session, const onnxc_value* inputs, size_t input_count, onnxc_value* outputs,
                       size_t output_count, onnxc_error* error) {
  return call(session, error, true, inputs, input_count, outputs, output_count);
}

onnxc_status model_infer_outputs(onnxc_session* session, const onnxc_value* inputs, size_t input_count,
                                 onnxc_value* outputs, size_t output_count, onnxc_error* error) {
  return call(session, error, false, inputs, input_count, outputs, output_count);
}

onnxc_status model_set_profiling(onnxc_session* session, int enabled, onnxc_error* error) {
  if (session == nullptr) return refuse_null("session", error);
  session->executor().set_profiling(enabled != 0);
  return ONNXC_OK;
}

onnxc_status model_get_profile(const onnxc_session* session, size_t launch, onnxc_launch_profile* profile,
                               onnxc_error* error) {
  if (session == nullptr) return refuse_null("session", error);
  if (profile == nullptr) return refuse_null("profile", error);
  if (profile->struct_size < sizeof *profile) {
    return check_struct(profile, sizeof *profile, "onnxc_launch_profile", error);
  }
  const Table<Launch>& launches = session->program().launches;
  if (launch >= launches.count) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "launch is %zu, and the model has %lu", launch, launches.count);
  }
  const Launch& site = launches[launch];
  const Executor::Totals& totals = session->executor().totals(launch);
  *profile = {profile->struct_size, site.name,    site.kind,          site.function, site.nodes.count,
              site.nodes.items,     totals.count, totals.nanoseconds, totals.flops,  totals.bytes};
  return ONNXC_OK;
}

int64_t model_get_threads(const onnxc_session* session) {
  return session == nullptr ? 0 : session->executor().threads();
}

const onnxc_api* onnxc_get_api(uint32_t version) {
  static constexpr onnxc_api api = {sizeof(onnxc_api),    model_get_info,     model_load,       model_free_model,
                                    model_create_session, model_free_session, model_run,        model_infer_outputs,
                                    model_set_profiling,  model_get_profile,  model_get_threads};
  return version >= 1 && version <= ONNXC_INTERFACE_VERSION ? &api : nullptr;
}

}  // extern "C"
#pragma GCC visibility pop

// The C interface. The compiler puts the model's prefix in the place of "model" in these symbols.

#include "backends/runtime/core/bundles.h"

using namespace onnxc::runtime;

extern "C" [[gnu::visibility("hidden")]] const Library model_program;

struct onnxc_model : Model {
  onnxc_model() : Model(model_program) {}
  /// The caller's, and one for each session, which may thus outlive the caller's.
  mutable int64_t references = 1;
};

struct onnxc_session : Session {
  explicit onnxc_session(const onnxc_model& model) : Session(model), model(model), bundles(model.library()) {}
  const onnxc_model& model;
  Bundles bundles;
};

Session& onnxc::runtime::session_of(onnxc_session* handle) { return *handle; }

namespace {

onnxc_status refuse_null(const char* parameter, onnxc_error* error) {
  return fail(error, ONNXC_INVALID_ARGUMENT, "%s is NULL", parameter);
}

/// For the calls on the one state of a session.
onnxc_status require_unpaged(const onnxc_session* session, onnxc_error* error) {
  if (session == nullptr) return refuse_null("session", error);
  if (!Sequences::are_in(model_program)) return ONNXC_OK;
  return fail(error, ONNXC_INVALID_ARGUMENT, "the model was compiled with --paged-state, so only sequences have state");
}

onnxc_status require_paged(const onnxc_session* session, onnxc_error* error) {
  if (session == nullptr) return refuse_null("session", error);
  if (Sequences::are_in(model_program)) return ONNXC_OK;
  return fail(error, ONNXC_INVALID_ARGUMENT, "the model has no sequences; compile it with --paged-state");
}

template <class... Arguments>
onnxc_status call(onnxc_session* session, onnxc_error* error, Arguments... arguments) {
  if (session == nullptr) return refuse_null("session", error);
  return model_program.has_bundles != 0 ? session->bundles.call(*session, arguments..., error)
                                        : session->call(arguments..., error);
}

void release(const onnxc_model& model) {
  if (__atomic_sub_fetch(&model.references, 1, __ATOMIC_ACQ_REL) == 0) destroy(const_cast<onnxc_model*>(&model));
}

const Launch* find_launch(size_t number) {
  const auto find_in = [number](const Table<Program>& programs) -> const Launch* {
    for (const Program& program : programs) {
      if (number - program.first_launch < program.launches.count)
        return &program.launches[number - program.first_launch];
    }
    return nullptr;
  };
  for (const Flavor& flavor : model_program.flavors) {
    if (const Launch* launch = find_in(flavor.programs)) return launch;
    if (const Launch* launch = find_in(flavor.loader)) return launch;
    if (const Launch* launch = find_in(flavor.untied)) return launch;
  }
  return nullptr;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const onnxc_model_info* model_get_info() { return &model_program.info; }

onnxc_status model_load_with(const onnxc_load_options* given, onnxc_model** model, onnxc_error* error) {
  if (model == nullptr) return refuse_null("model", error);
  *model = nullptr;
  onnxc_load_options options;
  if (const onnxc_status status = read_options(given, "onnxc_load_options", options, error)) return status;
  auto* created = create<onnxc_model>();
  if (created == nullptr) return fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate a model");
  if (const onnxc_status status = created->load(options, error)) {
    destroy(created);
    return status;
  }
  *model = created;
  return ONNXC_OK;
}

onnxc_status model_load(const onnxc_model_options* given, onnxc_model** model, onnxc_error* error) {
  if (model != nullptr) *model = nullptr;
  onnxc_model_options options;
  if (const onnxc_status status = read_options(given, "onnxc_model_options", options, error)) return status;
  return model_load_with(nullptr, model, error);
}

void model_free_model(onnxc_model* model) {
  if (model != nullptr) release(*model);
}

void model_free_session(onnxc_session* session) {
  if (session == nullptr) return;
  const onnxc_model& model = session->model;
  session->engine().finish(nullptr);
  destroy(session);
  release(model);
}

onnxc_status model_create_session(const onnxc_model* model, const onnxc_session_options* given, onnxc_session** session,
                                  onnxc_error* error) {
  if (session == nullptr) return refuse_null("session", error);
  *session = nullptr;
  if (model == nullptr) return refuse_null("model", error);
  if (&model->library() != &model_program)
    return fail(error, ONNXC_INVALID_ARGUMENT, "another library loaded this model");
  onnxc_session_options options;
  if (const onnxc_status status = read_options(given, "onnxc_session_options", options, error)) return status;
  if (options.threads < 0 || options.threads > most_threads) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "threads is %ld, expected 0 to %ld", options.threads, most_threads);
  }
  auto* created = create<onnxc_session>(*model);
  if (created != nullptr) __atomic_add_fetch(&model->references, 1, __ATOMIC_RELAXED);
  const onnxc_status status = created == nullptr || (model_program.has_bundles != 0 && !created->bundles.allocate())
                                  ? fail(error, ONNXC_OUT_OF_MEMORY, "cannot allocate a session")
                                  : created->start(threads_to_use(options.threads), error);
  if (status == ONNXC_OK) {
    *session = created;
  } else {
    model_free_session(created);
  }
  return status;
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
  Engine::Profile& profile = session->engine().profile();
  profile.enabled = enabled != 0;
  for (Engine::Totals& totals : profile.totals) {
    if (profile.enabled) totals = {};
  }
  return ONNXC_OK;
}

onnxc_status model_get_profile(const onnxc_session* session, size_t launch, onnxc_launch_profile* profile,
                               onnxc_error* error) {
  if (session == nullptr) return refuse_null("session", error);
  if (profile == nullptr) return refuse_null("profile", error);
  // A caller with an older header has a struct that ends before `tasks`.
  constexpr size_t first_size = __builtin_offsetof(onnxc_launch_profile, tasks);
  if (profile->struct_size < first_size) return check_struct(profile, first_size, "onnxc_launch_profile", error);
  const Launch* site = find_launch(launch);
  if (site == nullptr) {
    return fail(error, ONNXC_INVALID_ARGUMENT, "launch is %zu, and the model has %zu", launch,
                model_program.info.launch_count);
  }
  const Engine::Totals& totals = session->engine().profile().totals[launch];
  const onnxc_launch_profile whole{profile->struct_size, site->name,           site->kind,   site->function,
                                   site->nodes.count,    site->nodes.items,    totals.count, totals.nanoseconds,
                                   totals.flops,         totals.bytes,         totals.tasks, totals.shared_rounds,
                                   totals.cycles,        totals.busiest_cycles};
  memcpy(profile, &whole, min(profile->struct_size, sizeof whole));
  return ONNXC_OK;
}

int64_t model_get_threads(const onnxc_session* session) { return session == nullptr ? 0 : session->engine().threads(); }

onnxc_status model_reset_state(onnxc_session* session, onnxc_error* error) {
  if (const onnxc_status status = require_unpaged(session, error)) return status;
  session->states().reset();
  return ONNXC_OK;
}

onnxc_status model_get_state(onnxc_session* session, onnxc_value* states, size_t count, onnxc_error* error) {
  if (const onnxc_status status = require_unpaged(session, error)) return status;
  return session->states().get(session->general(), states, count, error);
}

onnxc_status model_set_state(onnxc_session* session, const onnxc_value* states, size_t count, onnxc_error* error) {
  if (const onnxc_status status = require_unpaged(session, error)) return status;
  return session->states().set(states, count, error);
}

onnxc_status model_rewind_state(onnxc_session* session, int64_t length, onnxc_error* error) {
  if (const onnxc_status status = require_unpaged(session, error)) return status;
  return session->states().rewind(length, error);
}

int64_t model_get_state_length(const onnxc_session* session) {
  return session == nullptr ? 0 : session->states().length();
}

void* model_get_device_context(const onnxc_model* model) {
  return model == nullptr || model->context() == nullptr ? nullptr : device::native_context(model->context());
}

onnxc_status model_set_stream(onnxc_session* session, void* stream, onnxc_error* error) {
  return session == nullptr ? refuse_null("session", error) : session->engine().set_stream(stream, error);
}

onnxc_status model_set_trace(onnxc_session* session, onnxc_trace_function function, void* context, onnxc_error* error) {
  if (session == nullptr) return refuse_null("session", error);
  session->engine().profile().trace = function;
  session->engine().profile().trace_context = context;
  return ONNXC_OK;
}

onnxc_status model_set_seed(onnxc_session* session, uint64_t seed, uint64_t next_run, onnxc_error* error) {
  if (session == nullptr) return refuse_null("session", error);
  session->engine().seed().set(seed, next_run);
  return ONNXC_OK;
}

onnxc_status model_set_parallel_for(onnxc_session* session, onnxc_parallel_for function, void* context,
                                    onnxc_error* error) {
  if (session == nullptr) return refuse_null("session", error);
  if (function == nullptr) return refuse_null("function", error);
  session->engine().pool().borrow_from(function, context);
  return ONNXC_OK;
}

onnxc_status model_create_sequence(onnxc_session* session, onnxc_sequence_id* sequence, onnxc_error* error) {
  if (const onnxc_status status = require_paged(session, error)) return status;
  return sequence == nullptr ? refuse_null("sequence", error) : session->sequences().create(*sequence, error);
}

onnxc_status model_fork_sequence(onnxc_session* session, onnxc_sequence_id source, onnxc_sequence_id* sequence,
                                 onnxc_error* error) {
  if (const onnxc_status status = require_paged(session, error)) return status;
  return sequence == nullptr ? refuse_null("sequence", error) : session->sequences().fork(source, *sequence, error);
}

onnxc_status model_rewind_sequence(onnxc_session* session, onnxc_sequence_id sequence, int64_t length,
                                   onnxc_error* error) {
  if (const onnxc_status status = require_paged(session, error)) return status;
  return session->sequences().rewind(sequence, length, error);
}

onnxc_status model_free_sequence(onnxc_session* session, onnxc_sequence_id sequence, onnxc_error* error) {
  if (const onnxc_status status = require_paged(session, error)) return status;
  return session->sequences().remove(sequence, error);
}

int64_t model_get_sequence_length(const onnxc_session* session, onnxc_sequence_id sequence) {
  return session == nullptr ? int64_t{ONNXC_UNKNOWN} : session->sequences().length(sequence);
}

onnxc_status model_run_sequences(onnxc_session* session, const onnxc_sequence_id* sequences, size_t sequence_count,
                                 const onnxc_value* inputs, size_t input_count, onnxc_value* outputs,
                                 size_t output_count, onnxc_error* error) {
  if (const onnxc_status status = require_paged(session, error)) return status;
  if (const onnxc_status status = session->sequences().choose(sequences, sequence_count, error)) return status;
  const onnxc_status status = session->call(true, inputs, input_count, outputs, output_count, error);
  session->sequences().finish(status == ONNXC_OK);
  return status;
}

onnxc_status model_set_page_limit(onnxc_session* session, int64_t pages, onnxc_error* error) {
  if (const onnxc_status status = require_paged(session, error)) return status;
  return session->sequences().set_page_limit(pages, error);
}

onnxc_status model_get_page_usage(const onnxc_session* session, onnxc_page_usage* usage, onnxc_error* error) {
  if (const onnxc_status status = require_paged(session, error)) return status;
  if (usage == nullptr) return refuse_null("usage", error);
  if (usage->struct_size < sizeof *usage) return check_struct(usage, sizeof *usage, "onnxc_page_usage", error);
  session->sequences().describe(*usage);
  return ONNXC_OK;
}

const onnxc_api* onnxc_get_api(uint32_t version) {
  static constexpr onnxc_api api = {sizeof(onnxc_api),
                                    model_get_info,
                                    model_load,
                                    model_free_model,
                                    model_create_session,
                                    model_free_session,
                                    model_run,
                                    model_infer_outputs,
                                    model_set_profiling,
                                    model_get_profile,
                                    model_get_threads,
                                    model_load_with,
                                    model_reset_state,
                                    model_get_state,
                                    model_set_state,
                                    model_rewind_state,
                                    model_get_state_length,
                                    model_get_device_context,
                                    model_set_stream,
                                    model_set_trace,
                                    model_set_seed,
                                    model_set_parallel_for,
                                    model_create_sequence,
                                    model_fork_sequence,
                                    model_rewind_sequence,
                                    model_free_sequence,
                                    model_get_sequence_length,
                                    model_run_sequences,
                                    model_set_page_limit,
                                    model_get_page_usage};
  return version >= 1 && version <= ONNXC_LATEST_VERSION ? &api : nullptr;
}

}  // extern "C"
#pragma GCC visibility pop

// Two models in one program. Each is loaded once, and each thread has its own session of both.

#include <algorithm>
#include <cstdio>
#include <future>
#include <memory>
#include <stdexcept>
#include <string_view>
#include <vector>

#include "digits.h"
#include "softmax.h"

namespace {

constexpr int64_t batch = 16;
constexpr int64_t side = 8;
constexpr int64_t classes = 10;

using Floats = std::vector<float>;
using Model = std::unique_ptr<onnxc_model, void (*)(onnxc_model*)>;
using Session = std::unique_ptr<onnxc_session, void (*)(onnxc_session*)>;

/// Calls a function of the C interface, and throws its message if it fails.
template <class Function, class... Arguments>
void call(Function function, Arguments... arguments) {
  onnxc_error error;
  if (function(arguments..., &error) != ONNXC_OK) throw std::runtime_error(error.message);
}

Model load(decltype(onnxc_api::load) load_model, Model::deleter_type free_model) {
  onnxc_model* model = nullptr;
  call(load_model, nullptr, &model);
  return {model, free_model};
}

Session start(const Model& model, decltype(onnxc_api::create_session) create, Session::deleter_type free_session) {
  onnxc_session_options options{};
  options.struct_size = sizeof options;
  options.threads = 2;
  onnxc_session* session = nullptr;
  call(create, model.get(), &options, &session);
  return {session, free_session};
}

/// Serves one thread at a time.
class Classifier {
 public:
  Classifier(const Model& digits, const Model& softmax)
      : digits_(start(digits, digits_create_session, digits_free_session)),
        softmax_(start(softmax, softmax_create_session, softmax_free_session)) {}

  Floats probabilities_of(const Floats& images) {
    const int64_t shape[] = {batch, side, side};
    const onnxc_value pixels = onnxc_input("images", ONNXC_FLOAT32, 3, shape, images.data());
    // The logits stay in the memory of the first session, and the second model reads them there.
    onnxc_value logits = onnxc_output("logits", nullptr, 0);
    call(digits_run, digits_.get(), &pixels, 1, &logits, 1);

    Floats probabilities(batch * classes);
    const onnxc_value input = onnxc_input("logits", logits.type, logits.rank, logits.shape, logits.data);
    onnxc_value output = onnxc_output("probabilities", probabilities.data(), probabilities.size() * sizeof(float));
    call(softmax_run, softmax_.get(), &input, 1, &output, 1);
    return probabilities;
  }

 private:
  Session digits_;
  Session softmax_;
};

Floats images_of_zero() {
  constexpr std::string_view picture =
      "...##..."
      "..####.."
      "..#..#.."
      "..#..##."
      "..#..##."
      "..#..#.."
      "..####.."
      "...##...";
  Floats images(batch * picture.size());
  for (size_t k = 0; k < images.size(); ++k) images[k] = picture[k % picture.size()] == '#' ? 16 : 0;
  return images;
}

void run() {
  const Model digits = load(digits_load, digits_free_model);
  const Model softmax = load(softmax_load, softmax_free_model);
  const Floats images = images_of_zero();
  const Floats expected = Classifier(digits, softmax).probabilities_of(images);

  std::vector<std::future<void>> threads(4);
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      Classifier classifier(digits, softmax);
      for (int round = 0; round < 20; ++round) {
        if (classifier.probabilities_of(images) != expected) throw std::runtime_error("the threads disagree");
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
  const auto digit = std::max_element(expected.begin(), expected.begin() + classes) - expected.begin();
  std::printf("%zu threads read the digit %td\n", threads.size(), digit);
}

}  // namespace

int main() {
  try {
    run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

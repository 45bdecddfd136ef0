#include <map>

#include "compiler/support/error.h"
#include "tests/backends/package/fixture.h"

namespace onnxc::test {
namespace {

using backends::as_input;
using testing::ElementsAre;
using testing::HasSubstr;

/// Gives "sum", which is a + b, and "rows", the first `count` rows of a. The rows of a must be at most 100.
struct TwoOutputs : TestModule {
  TwoOutputs() {
    const Dim batch = add_symbol("batch");
    const ir::Value a = input("a", ElementType::f32, {batch, 3});
    const ir::Value b = input("b", ElementType::f32, {batch, 3});
    entry->set_origins({"limit"});
    ir::require_at_most(*entry, batch, 100, "too many rows");
    entry->set_origins({"slice"});
    const Dim count = ir::to_dim(input("count", ElementType::i64, {}), "count");
    ir::require_at_most(*entry, count, batch, "too few rows");
    const ir::Value rows = ir::slice(a, 0, 0, count);
    entry->set_origins({"add"});
    entry->set_results({a + b, rows});
    output_names = {"sum", "rows"};
  }
};

class InterfaceTest : public testing::Test {
 protected:
  std::vector<int64_t> shape_of(size_t k) { return {outputs[k].shape, outputs[k].shape + outputs[k].rank}; }

  std::vector<float> floats_of(size_t k) {
    const auto* data = static_cast<const float*>(outputs[k].data);
    return {data, data + outputs[k].bytes / sizeof(float)};
  }

  onnxc_status run() {
    return api.run(session.handle(), inputs.data(), inputs.size(), outputs.data(), outputs.size(), &error);
  }

  /// Puts the arguments right again afterwards.
  void expect_refusal(const std::string& message, onnxc_status status = ONNXC_INVALID_ARGUMENT) {
    EXPECT_EQ(run(), status) << message;
    EXPECT_EQ(error.message, message);
    inputs = good_inputs;
    outputs = good_outputs;
    EXPECT_EQ(run(), ONNXC_OK);
  }

  TwoOutputs module;
  CompiledModule compiled{module};
  backends::ArtifactSession session = compiled.session();
  const onnxc_api& api = session.artifact().api();
  const Tensor matrix = counting({2, 3});
  const Tensor one = integer(1);
  const std::vector<onnxc_value> good_inputs{as_input(matrix, "a"), as_input(matrix, "b"), as_input(one, "count")};
  const std::vector<onnxc_value> good_outputs{2, onnxc_output(nullptr, nullptr, 0)};
  std::vector<onnxc_value> inputs = good_inputs;
  std::vector<onnxc_value> outputs = good_outputs;
  onnxc_error error{};
};

TEST_F(InterfaceTest, DescribesTheModel) {
  const onnxc_model_info& info = *api.get_info();
  EXPECT_STREQ(info.name, "model");
  ASSERT_EQ(info.input_count, 3);
  ASSERT_EQ(info.output_count, 2);
  const onnxc_value_info& b = *info.inputs[1];
  EXPECT_STREQ(b.name, "b");
  EXPECT_EQ(b.type, ONNXC_FLOAT32);
  EXPECT_THAT(std::vector(b.shape, b.shape + b.rank), ElementsAre(ONNXC_UNKNOWN, 3));
  EXPECT_STREQ(b.dimension_names[0], "batch");
  EXPECT_EQ(b.dimension_names[1], nullptr);
  EXPECT_EQ(info.inputs[2]->rank, 0);
  EXPECT_STREQ(info.outputs[1]->name, "rows");
  std::map<std::string, std::string> properties;
  for (const auto& [key, value] : std::span(info.properties, info.property_count)) properties[key] = value;
  EXPECT_EQ(properties["format"], "1");
  EXPECT_THAT(properties["triple"], HasSubstr("linux"));
}

TEST_F(InterfaceTest, MatchesValuesByNameOrPosition) {
  inputs = {as_input(one, "count"), as_input(matrix), as_input(matrix, "a")};
  ASSERT_EQ(run(), ONNXC_OK);
  EXPECT_THAT(floats_of(0), ElementsAre(2, 4, 6, 8, 10, 12));
  outputs = {onnxc_output("rows", nullptr, 0)};
  ASSERT_EQ(run(), ONNXC_OK);
  EXPECT_THAT(shape_of(0), ElementsAre(1, 3));
  EXPECT_THAT(floats_of(0), ElementsAre(1, 2, 3));
}

TEST_F(InterfaceTest, InfersSizesAndWritesIntoTheCallersBuffer) {
  for (onnxc_value& input : inputs) input.data = nullptr;
  ASSERT_EQ(api.infer_outputs(session.handle(), inputs.data(), 3, outputs.data(), 2, &error), ONNXC_OK);
  EXPECT_THAT(shape_of(0), ElementsAre(2, 3));
  EXPECT_EQ(outputs[0].bytes, 24);
  EXPECT_THAT(shape_of(1), ElementsAre(ONNXC_UNKNOWN, 3));
  EXPECT_EQ(outputs[1].bytes, ONNXC_UNKNOWN);

  std::vector<float> buffer(8, -1);
  inputs = good_inputs;
  outputs[0] = onnxc_output("sum", &buffer[1], 24);
  ASSERT_EQ(run(), ONNXC_OK);
  EXPECT_THAT(buffer, ElementsAre(-1, 2, 4, 6, 8, 10, 12, -1));
}

TEST_F(InterfaceTest, TakesEmptyTensorsWithoutData) {
  const int64_t shape[] = {0, 3};
  const Tensor zero = integer(0);
  inputs = {onnxc_input("a", ONNXC_FLOAT32, 2, shape, nullptr), onnxc_input("b", ONNXC_FLOAT32, 2, shape, nullptr),
            as_input(zero)};
  ASSERT_EQ(run(), ONNXC_OK);
  EXPECT_THAT(shape_of(0), ElementsAre(0, 3));
  EXPECT_EQ(outputs[1].bytes, 0);
}

TEST_F(InterfaceTest, SaysWhatWasExpectedOfAnInput) {
  inputs[1].name = "c\n";
  expect_refusal(R"(the model has no input "c\x0a"; it has "a", "b", "count")");
  inputs[1].name = "a";
  expect_refusal(R"(input "a" is given twice)");
  inputs.pop_back();
  expect_refusal(R"(input "count" is missing; expected int64 [])");
  inputs.push_back(as_input(one));
  expect_refusal("too many inputs: got 4, and the model has 3");
  inputs[0].type = ONNXC_INT32;
  expect_refusal(R"(input "a": expected float32 [batch, 3], got int32 [2, 3])");
  inputs[0].type = -7;
  expect_refusal(R"(input "a": expected float32 [batch, 3], got type -7 [2, 3])");
  inputs[0].rank = 1;
  expect_refusal(R"(input "a": expected float32 [batch, 3], got float32 [2])");
  const int64_t shapes[][2] = {{2, 4}, {1, 3}, {-1, 3}};
  inputs[0].shape = shapes[0];
  expect_refusal(R"(input "a": expected float32 [batch, 3], got float32 [2, 4])");
  inputs[1].shape = shapes[1];
  expect_refusal(R"(input "b": expected float32 [batch, 3], got float32 [1, 3]; "batch" is 2 on axis 0 of input "a")");
  inputs[0].shape = shapes[2];
  expect_refusal(
      R"(input "a": expected float32 [batch, 3], got float32 [-1, 3]; axis 0 must be from 0 to 281474976710656)");
  inputs[0].shape = nullptr;
  expect_refusal(R"(input "a": the shape is NULL)");
  inputs[0].data = nullptr;
  expect_refusal(R"(input "a": the data is NULL)");
  inputs[0].data = matrix.bytes().data() + 1;
  expect_refusal(R"(input "a" is not aligned to 4 bytes)");
  inputs[0].struct_size = 0;
  expect_refusal("struct_size is 0, expected sizeof(onnxc_value)");
}

TEST_F(InterfaceTest, RefusesBuffersThatWouldLoseData) {
  float buffer[6] = {};
  outputs[0] = onnxc_output("sum", buffer, 20);
  expect_refusal(R"(output "sum" needs 24 bytes, and its buffer holds 20)");
  outputs[1] = onnxc_output("rows", buffer, sizeof buffer);
  expect_refusal(R"(output "rows" cannot have a buffer, as its size depends on the data)");
  outputs[0] = onnxc_output("sum", buffer, sizeof buffer);
  inputs[1].data = buffer;
  expect_refusal(R"(input "b" overlaps the memory that output "sum" is written to)");
  inputs[0] = outputs[0];
  expect_refusal(R"(input "a" overlaps the memory that output "sum" is written to)");
  outputs[0].name = "total";
  expect_refusal(R"(the model has no output "total"; it has "sum", "rows")");
}

TEST_F(InterfaceTest, AFailedCheckNamesItsNode) {
  const Tensor tall = counting({101, 3});
  inputs = {as_input(tall), as_input(tall), as_input(one)};
  expect_refusal(R"(node "limit": too many rows (101 is more than 100))");
  const Tensor three = integer(3);
  inputs[2] = as_input(three);
  expect_refusal(R"(node "slice": too few rows (3 is more than 2))", ONNXC_RUN_FAILED);
  const Tensor negative = integer(-1);
  inputs[2] = as_input(negative);
  expect_refusal(R"(node "slice": "count" is out of range (0 is more than -1))", ONNXC_RUN_FAILED);
}

TEST_F(InterfaceTest, AcceptsLaterStructsWhoseNewFieldsAreZero) {
  struct Later {
    onnxc_value value;
    int64_t added;
  };
  std::vector<Later> later;
  for (onnxc_value value : inputs) {
    value.struct_size = sizeof(Later);
    later.push_back({value, 0});
  }
  EXPECT_EQ(api.run(session.handle(), &later[0].value, 3, nullptr, 0, &error), ONNXC_OK);
  later[2].added = 1;
  EXPECT_EQ(api.run(session.handle(), &later[0].value, 3, nullptr, 0, &error), ONNXC_UNSUPPORTED);
}

TEST_F(InterfaceTest, RefusesNullsAndBadOptions) {
  onnxc_model* model = nullptr;
  onnxc_session* created = nullptr;
  EXPECT_EQ(api.load(nullptr, nullptr, nullptr), ONNXC_INVALID_ARGUMENT);
  EXPECT_EQ(api.create_session(nullptr, nullptr, &created, nullptr), ONNXC_INVALID_ARGUMENT);
  EXPECT_EQ(api.run(nullptr, nullptr, 0, nullptr, 0, nullptr), ONNXC_INVALID_ARGUMENT);
  EXPECT_EQ(api.run(session.handle(), nullptr, 3, nullptr, 0, nullptr), ONNXC_INVALID_ARGUMENT);
  ASSERT_EQ(api.load(nullptr, &model, nullptr), ONNXC_OK);
  const onnxc_session_options options{sizeof options, -1};
  EXPECT_EQ(api.create_session(model, &options, &created, &error), ONNXC_INVALID_ARGUMENT);
  EXPECT_STREQ(error.message, "threads is -1, expected 0 to 1024");
  api.free_session(created);
  api.free_model(model);
}

TEST(Interface, ProfilesEachLaunch) {
  Classifier module;
  backends::ArtifactSession session = CompiledModule(module).session();
  const std::vector<Tensor> inputs{counting({5, 4})};
  session.run(inputs);
  for (int round = 0; round < 2; ++round) {
    session.set_profiling(true);
    for (int run = 0; run < 3; ++run) session.run(inputs);
    session.set_profiling(false);
    session.run(inputs);
    const std::vector<onnxc_launch_profile> launches = session.profile();
    ASSERT_EQ(launches.size(), 1);
    EXPECT_EQ(launches[0].count, 3);
    EXPECT_EQ(launches[0].flops, 3 * 2 * 5 * 4 * 3);
    EXPECT_THAT(std::vector(launches[0].nodes, launches[0].nodes + launches[0].node_count),
                ElementsAre(testing::StrEq("dense")));
  }
}

TEST(Interface, AKernelsFailureNamesItsNode) {
  TestModule module;
  const ir::Value table = module.input("table", ElementType::f32, {3});
  const ir::Value index = module.input("index", ElementType::i64, {});
  module.entry->set_origins({"lookup"});
  module.entry->set_results({ir::gather(table, index, 0)});
  const CompiledModule compiled(module);
  EXPECT_THAT([&] { return compiled.run({counting({3}), integer(3)}); },
              testing::ThrowsMessage<UserError>(testing::StartsWith(R"(node "lookup": )")));
}

TEST(Interface, RefusesSizesThatOverflowOrCannotBeAllocated) {
  TestModule module;
  const Dim n = module.add_symbol("n");
  module.input("empty", ElementType::f32, {n, 0});
  const ir::Value x = module.input("x", ElementType::f32, {});
  module.entry->set_results({ir::broadcast_to(x, {n, n})});
  backends::ArtifactSession session = CompiledModule(module).session();
  const auto run = [&](int64_t size) { return session.run(std::vector{counting({size, 0}), counting({})}); };
  EXPECT_THAT([&] { return run(int64_t{1} << 40); }, testing::ThrowsMessage<UserError>(HasSubstr("too large")));
  EXPECT_THAT([&] { return run(int64_t{1} << 26); }, testing::ThrowsMessage<UserError>(HasSubstr("cannot allocate")));
  EXPECT_THAT(run(2)[0].to_doubles(), ElementsAre(1, 1, 1, 1));
}

}  // namespace
}  // namespace onnxc::test

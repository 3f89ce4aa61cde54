/* The C API from C99. Usage: c_api_test model.pbtxt FILE_TO_WRITE.pb */
#include <math.h>
#include <pullback/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int failures = 0;

static void Expect(int holds, int line, const char* what) {
  if (holds) return;
  fprintf(stderr, "c_api_test.c:%d: %s\n", line, what);
  ++failures;
}

/* Without a text, there must be no error. */
static void ExpectError(PullbackError* error, const char* text, int line) {
  const char* message = pullback_error_message(error);
  Expect(text == NULL ? error == NULL : strstr(message, text) != NULL, line,
         error == NULL ? "no error" : message);
  pullback_error_free(error);
}

#define EXPECT(condition) Expect(condition, __LINE__, #condition)
#define OK(call) ExpectError(call, NULL, __LINE__)
#define FAILS(call, text) ExpectError(call, text, __LINE__)

static int64_t square[2] = {2, 2};

static DLTensor Doubles(double* data, int ndim, int64_t* shape) {
  const DLTensor tensor = {data, {kDLCPU, 0}, ndim, {kDLFloat, 64, 1}, shape, NULL, 0};
  return tensor;
}

static int Holds(const double* data, double a, double b, double c, double d) {
  return data[0] == a && data[1] == b && data[2] == c && data[3] == d;
}

/* The program of one value of shape [batch, 2] or [2, 2], on two rows. */
static PullbackError* RunOnce(PullbackGraph* graph, const char* output,
                              const PullbackCompileOptions* options, double* x, double* y) {
  const DLTensor in = Doubles(x, 2, square);
  const DLTensor out = Doubles(y, 2, square);
  PullbackProgram* program = NULL;
  PullbackError* error = pullback_compile(graph, &output, 1, options, &program);
  if (error == NULL) error = pullback_program_run(program, NULL, &in, 1, &out, 1);
  pullback_program_free(program);
  return error;
}

static void ListsItsArrays(PullbackGraph* graph) {
  const PullbackArray* arrays = NULL;
  size_t count = 0;
  OK(pullback_graph_list(graph, PULLBACK_VARIABLES, &arrays, &count));
  EXPECT(count == 0);
  OK(pullback_graph_list(graph, PULLBACK_PARAMETERS, &arrays, &count));
  EXPECT(count == 1 && strcmp(arrays[0].name, "w") == 0);
  OK(pullback_graph_list(graph, PULLBACK_INPUTS, &arrays, &count));
  EXPECT(count == 1 && arrays[0].ndim == 2 && arrays[0].shape[0] == -1 && arrays[0].shape[1] == 2);
  EXPECT(arrays[0].dtype.code == kDLFloat && arrays[0].dtype.bits == 64);

  OK(pullback_graph_add_gradients(graph, "total", NULL, 0, "grad_", NULL));
  EXPECT(strcmp(arrays[0].dims[0], "batch") == 0);
  OK(pullback_graph_list(graph, PULLBACK_OUTPUTS, &arrays, &count));
  EXPECT(count == 3 && strcmp(arrays[2].name, "grad_w") == 0);
  FAILS(pullback_graph_list(graph, 4, &arrays, &count), "there is no kind 4");
}

static void RunsInPlaceWithAnyStrides(PullbackGraph* graph) {
  PullbackProgram* program = NULL;
  OK(pullback_compile(graph, NULL, 0, NULL, &program));
  double memory[7] = {-1, 1, 0, 1, 0, 1, 1};
  int64_t shape[2] = {3, 2};
  int64_t by_columns[2] = {1, 3};
  DLTensor x = Doubles(memory, 2, shape);
  x.strides = by_columns;
  x.byte_offset = sizeof(double);

  int64_t y_shape[2] = {0, 0};
  OK(pullback_program_output_shape(program, NULL, &x, 1, 0, y_shape, 2));
  EXPECT(y_shape[0] == 3 && y_shape[1] == 2);
  FAILS(pullback_program_output_shape(program, NULL, NULL, 0, 0, y_shape, 2), "pass an input");
  FAILS(pullback_program_output_shape(program, NULL, &x, 1, 0, y_shape, 1), "has 2 axes, not 1");
  FAILS(pullback_program_output_shape(program, NULL, &x, 1, 2, y_shape, 2), "no output 2");

  double y[6];
  double total = 0;
  const DLTensor outputs[2] = {Doubles(y, 2, y_shape), Doubles(&total, 0, NULL)};
  OK(pullback_program_run(program, NULL, &x, 1, outputs, 2));
  EXPECT(Holds(y, 1, 2, 3, 4) && y[4] == 4 && y[5] == 6 && total == 20);
  pullback_program_free(program);
}

static void WritesBoolsAsBytes(PullbackGraph* graph) {
  const char* name = "smaller";
  PullbackProgram* program = NULL;
  OK(pullback_compile(graph, &name, 1, NULL, &program));
  double x[4] = {1, 0, -1, 0};
  uint8_t smaller[4] = {7, 7, 7, 7};
  const DLTensor in = Doubles(x, 2, square);
  const DLTensor out = {smaller, {kDLCPU, 0}, 2, {6, 8, 1}, square, NULL, 0};
  OK(pullback_program_run(program, NULL, &in, 1, &out, 1));
  EXPECT(memcmp(smaller, "\0\1\0\0", 4) == 0);
  pullback_program_free(program);
}

static void TakesAnUpstreamGradient(PullbackGraph* graph) {
  const char* wrt = "x";
  const char* output = "dx";
  PullbackProgram* program = NULL;
  OK(pullback_graph_add_gradients(graph, "y", &wrt, 1, "d", "dy"));
  OK(pullback_compile(graph, &output, 1, NULL, &program));
  double x[4] = {0};
  double dy[4] = {1, 0, 0, 1};
  const char* names[2] = {"dy", "x"};
  const DLTensor inputs[2] = {Doubles(dy, 2, square), Doubles(x, 2, square)};
  OK(pullback_program_run(program, names, inputs, 2, &inputs[0], 1));
  EXPECT(Holds(dy, 1, 3, 2, 4));
  pullback_program_free(program);
}

static void ARefusedGradientLeavesTheGraphSound(PullbackGraph* graph) {
  const char* wrt[2] = {"w", "w"};
  FAILS(pullback_graph_add_gradients(graph, "frozen", wrt, 1, "d", "up"), "it is frozen");
  FAILS(pullback_graph_add_gradients(graph, "y", wrt, 1, "d", NULL), "not a scalar");
  FAILS(pullback_graph_add_gradients(graph, "x", wrt, 1, "d", "up"), "does not depend");
  FAILS(pullback_graph_add_gradients(graph, "missing", wrt, 1, "d", NULL), "missing");
  FAILS(pullback_graph_add_gradients(graph, "total", wrt, 2, "d", NULL), "\"dw\" is already taken");
  FAILS(pullback_graph_add_gradients(graph, "total", wrt, 1, "", NULL), "\"w\" is already taken");
  FAILS(pullback_graph_add_gradients(graph, "total", wrt, 1, "d", ""), "cannot be empty");
  OK(pullback_graph_add_gradients(graph, "total", wrt, 1, "d", NULL));
  double x[4] = {1, 2, 3, 4};
  OK(RunOnce(graph, "dw", NULL, x, x));
  EXPECT(Holds(x, 4, 4, 6, 6));
}

static void FollowsItsOptions(PullbackGraph* graph) {
  double x[4] = {1, 0, 0, 1};
  double y[4];
  PullbackCompileOptions options = {0};
  FAILS(RunOnce(graph, "y", &options, x, y), "struct_size must be");
  options.struct_size = sizeof options;
  OK(RunOnce(graph, "dropped", &options, x, y));
  EXPECT(Holds(y, 1, 2, 3, 4));
  options.mode = PULLBACK_TRAINING;
  OK(RunOnce(graph, "dropped", &options, x, y));
  EXPECT(Holds(y, 0, 0, 0, 0));
  options.check_finite = 1;
  x[0] = NAN;
  FAILS(RunOnce(graph, "y", &options, x, y), "holds a NaN");
  options.device = "abacus";
  FAILS(RunOnce(graph, "y", &options, x, y), "\"abacus\" is not one of");
  options.mode = 3;
  FAILS(RunOnce(graph, "y", &options, x, y), "there is no mode 3");
}

static const char* file_to_write;

static void SavesItsState(PullbackGraph* graph) {
  double w[4] = {5, 6, 7, 8};
  DLTensor weights = Doubles(w, 2, square);
  OK(pullback_state_set(graph, "w", &weights));
  OK(pullback_state_set_random(graph, 42, 7));
  OK(pullback_graph_save(graph, file_to_write));

  PullbackGraph* loaded = NULL;
  OK(pullback_graph_load(file_to_write, &loaded));
  int64_t transposed[2] = {1, 2};
  weights.strides = transposed;
  OK(pullback_state_get(loaded, "w", &weights));
  EXPECT(Holds(w, 5, 7, 6, 8));
  uint64_t seed = 0;
  int64_t step = 0;
  OK(pullback_state_get_random(loaded, &seed, &step));
  EXPECT(seed == 42 && step == 7);

  FAILS(pullback_state_get(loaded, "v", &weights), "\"v\"");
  weights.ndim = 1;
  FAILS(pullback_state_get(loaded, "w", &weights), "is float64[2, 2], not float64[2]");
  FAILS(pullback_state_set(loaded, "w", &weights), "float64[2]");
  pullback_graph_free(loaded);
  FAILS(pullback_graph_load("missing.pb", &loaded), "missing.pb");
  EXPECT(loaded == NULL);
}

static void RefusesMalformedTensors(PullbackGraph* graph) {
  const char* name = "y";
  PullbackProgram* program = NULL;
  OK(pullback_compile(graph, &name, 1, NULL, &program));
  double data[5] = {0};
  int64_t negative[2] = {-2, 2};
  int64_t far[2] = {INT64_MIN, 1};
  const char* causes[] = {"data pointer is null", "CPU's memory",  "ndim cannot be -1",
                          "ndim cannot be 1000",  "16 lanes",      "code 3",
                          "shape is null",        "negative size", "beyond any memory",
                          "not aligned"};
  enum { kCount = sizeof causes / sizeof *causes };
  const DLTensor good = Doubles(data, 2, square);
  DLTensor bad[kCount];
  for (int i = 0; i < kCount; ++i) bad[i] = good;
  bad[0].data = NULL;
  bad[1].device.device_type = kDLCUDA;
  bad[2].ndim = -1;
  bad[3].ndim = 1000;
  bad[4].dtype.lanes = 16;
  bad[5].dtype.code = kDLOpaqueHandle;
  bad[6].shape = NULL;
  bad[7].shape = negative;
  bad[8].strides = far;
  bad[9].byte_offset = 4;
  for (int i = 0; i < kCount; ++i) {
    FAILS(pullback_program_run(program, NULL, &bad[i], 1, &good, 1), causes[i]);
    FAILS(pullback_program_run(program, NULL, &good, 1, &bad[i], 1), causes[i]);
    FAILS(pullback_state_get(graph, "w", &bad[i]), causes[i]);
    FAILS(pullback_state_set(graph, "w", &bad[i]), causes[i]);
  }
  FAILS(pullback_program_run(program, NULL, NULL, 0, &good, 1),
        "\"x\" (float64[batch, 2]) is missing");
  FAILS(pullback_program_run(program, NULL, bad, 2, &good, 1), "has 1 inputs, not 2");
  FAILS(pullback_program_run(program, NULL, &good, 1, bad, 2), "has 1 outputs, not 2");
  FAILS(pullback_program_run(program, &name, &good, 1, &good, 1), "no input \"y\"");
  pullback_program_free(program);
}

static void RefusesNull(PullbackGraph* graph) {
  PullbackProgram* program = NULL;
  PullbackGraph* loaded = NULL;
  const PullbackArray* arrays = NULL;
  const char* none = NULL;
  size_t count = 0;
  int64_t step = 0;
  double data[4] = {0};
  const DLTensor two[2] = {Doubles(data, 2, square), Doubles(data, 0, NULL)};
  FAILS(pullback_graph_load(NULL, &loaded), "`path` is null");
  FAILS(pullback_graph_load("a.pb", NULL), "`graph` is null");
  FAILS(pullback_graph_save(NULL, "a.pb"), "`graph` is null");
  FAILS(pullback_graph_save(graph, NULL), "`path` is null");
  FAILS(pullback_graph_list(NULL, 0, &arrays, &count), "`graph` is null");
  FAILS(pullback_graph_list(graph, 0, NULL, &count), "`arrays` is null");
  FAILS(pullback_graph_list(graph, 0, &arrays, NULL), "`count` is null");
  FAILS(pullback_graph_add_gradients(NULL, "total", NULL, 0, "d", NULL), "`graph` is null");
  FAILS(pullback_graph_add_gradients(graph, NULL, NULL, 0, "d", NULL), "`of` is null");
  FAILS(pullback_graph_add_gradients(graph, "total", NULL, 1, "d", NULL), "`wrt` is null");
  FAILS(pullback_graph_add_gradients(graph, "total", &none, 1, "d", NULL), "name 0 is null");
  FAILS(pullback_graph_add_gradients(graph, "total", NULL, 0, NULL, NULL), "`prefix` is null");
  FAILS(pullback_state_get(NULL, "w", two), "`graph` is null");
  FAILS(pullback_state_get(graph, NULL, two), "`name` is null");
  FAILS(pullback_state_get(graph, "w", NULL), "`into` is null");
  FAILS(pullback_state_set(graph, NULL, two), "`name` is null");
  FAILS(pullback_state_set(graph, "w", NULL), "`value` is null");
  FAILS(pullback_state_get_random(graph, NULL, &step), "`seed` is null");
  FAILS(pullback_state_set_random(NULL, 0, 0), "`graph` is null");
  FAILS(pullback_compile(NULL, NULL, 0, NULL, &program), "`graph` is null");
  FAILS(pullback_compile(graph, NULL, 1, NULL, &program), "`outputs` is null");
  FAILS(pullback_compile(graph, NULL, 0, NULL, NULL), "`program` is null");
  FAILS(pullback_program_run(NULL, NULL, two, 1, two, 2), "`program` is null");
  FAILS(pullback_program_output_shape(NULL, NULL, two, 1, 0, square, 2), "`program` is null");
  OK(pullback_compile(graph, NULL, 0, NULL, &program));
  FAILS(pullback_program_run(program, &none, two, 1, two, 2), "name 0 is null");
  FAILS(pullback_program_run(program, NULL, NULL, 1, two, 2), "`inputs` is null");
  FAILS(pullback_program_run(program, NULL, two, 1, NULL, 2), "`outputs` is null");
  FAILS(pullback_program_output_shape(program, NULL, two, 1, 0, NULL, 2), "`shape` is null");
  pullback_program_free(program);
  pullback_program_free(NULL);
  pullback_graph_free(NULL);
}

int main(int argc, char** argv) {
  void (*const tests[])(PullbackGraph*) = {ListsItsArrays,
                                           RunsInPlaceWithAnyStrides,
                                           WritesBoolsAsBytes,
                                           TakesAnUpstreamGradient,
                                           ARefusedGradientLeavesTheGraphSound,
                                           FollowsItsOptions,
                                           SavesItsState,
                                           RefusesMalformedTensors,
                                           RefusesNull};
  if (argc != 3) return EXIT_FAILURE;
  file_to_write = argv[2];
  for (size_t i = 0; i < sizeof tests / sizeof *tests; ++i) {
    PullbackGraph* graph = NULL;
    OK(pullback_graph_load(argv[1], &graph));
    if (graph == NULL) break;
    tests[i](graph);
    pullback_graph_free(graph);
  }
  return failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

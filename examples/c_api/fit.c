/* Fits the model of regression.pbtxt by gradient descent, from C.
 * Build: cc fit.c $(pkg-config --cflags --libs pullback)
 * Usage: fit regression.pbtxt */
#include <pullback/c_api.h>
#include <stdio.h>
#include <stdlib.h>

static void Check(PullbackError* error) {
  if (error == NULL) return;
  fprintf(stderr, "%s\n", pullback_error_message(error));
  pullback_error_free(error);
  exit(1);
}

static DLTensor Floats(float* data, int ndim, int64_t* shape) {
  const DLTensor tensor = {data, {kDLCPU, 0}, ndim, {kDLFloat, 32, 1}, shape, NULL, 0};
  return tensor;
}

int main(int argc, char** argv) {
  PullbackGraph* graph = NULL;
  PullbackProgram* program = NULL;
  const char* wrt = "w";
  const char* wanted = "grad_w";
  Check(pullback_graph_load(argc > 1 ? argv[1] : "regression.pbtxt", &graph));
  Check(pullback_graph_add_gradients(graph, "loss", &wrt, 1, "grad_", NULL));
  Check(pullback_compile(graph, &wanted, 1, NULL, &program));

  float x[4 * 3] = {1, 0, 0, 0, 1, 0, 0, 0, 1, 1, 1, 1};
  float y[4] = {1, 2, 3, 6};
  float w[3];
  float gradient[3];
  int64_t shape[2] = {4, 3};
  const char* names[2] = {"x", "y"};
  const DLTensor inputs[2] = {Floats(x, 2, shape), Floats(y, 1, shape)};
  const DLTensor weights = Floats(w, 1, shape + 1);
  const DLTensor output = Floats(gradient, 1, shape + 1);

  Check(pullback_state_get(graph, "w", &weights));
  for (int step = 0; step < 100; ++step) {
    Check(pullback_program_run(program, names, inputs, 2, &output, 1));
    for (int i = 0; i < 3; ++i) w[i] -= 0.3F * gradient[i];
    Check(pullback_state_set(graph, "w", &weights));
  }
  printf("w = %.3f %.3f %.3f\n", w[0], w[1], w[2]);

  pullback_program_free(program);
  pullback_graph_free(graph);
  return 0;
}

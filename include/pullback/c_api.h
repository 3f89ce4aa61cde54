/* Pullback from C, and from any language that can call C. Link with `pkg-config --libs pullback`.
 *
 * A function that can fail returns NULL on success, and otherwise an error for the caller to free.
 * A call that fails changes neither the graph nor its state. Strings are UTF-8.
 *
 * Arrays are DLPack tensors in the CPU's memory, with any strides, and aligned to their elements.
 * They are used in place, and only during the call. A bool has code 6, DLPack's kDLBool, and 8
 * bits.
 *
 * Later releases of libpullback_c.so.1 may add functions and options, but change none of these. */
#ifndef PULLBACK_C_API_H_
#define PULLBACK_C_API_H_

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct PullbackError PullbackError;
/* A graph with its state. While gradients are added to it, no other thread may use it. */
typedef struct PullbackGraph PullbackGraph;
/* It shares its graph's state and may outlive the graph. Many threads may run it at once. */
typedef struct PullbackProgram PullbackProgram;

/* The cause. It lasts as long as the error, and is empty for NULL. */
const char* pullback_error_message(const PullbackError* error);

/* These accept NULL. */
void pullback_error_free(PullbackError* error);
void pullback_graph_free(PullbackGraph* graph);
void pullback_program_free(PullbackProgram* program);

/* The path ends in .pb, .pbtxt or .onnx. Saving stores the present state with the graph. */
PullbackError* pullback_graph_load(const char* path, PullbackGraph** graph);
PullbackError* pullback_graph_save(const PullbackGraph* graph, const char* path);

enum { PULLBACK_INPUTS, PULLBACK_OUTPUTS, PULLBACK_PARAMETERS, PULLBACK_VARIABLES };

typedef struct {
  const char* name;
  DLDataType dtype;
  int32_t ndim;
  const int64_t* shape;    /* -1 for a size that the inputs of a run decide. */
  const char* const* dims; /* Each size as text, such as "batch" or "3". */
} PullbackArray;

/* Lists the arrays of one of the kinds above. The list lasts as long as the graph. */
PullbackError* pullback_graph_list(const PullbackGraph* graph, int32_t kind,
                                   const PullbackArray** arrays, size_t* count);

/* Adds the gradient of the value `of` by each value of `wrt`, or by every parameter if there are
 * none, as outputs that are named `prefix` and then that value's name. Unless `of` is a scalar,
 * `upstream` names a new input for the gradient that arrives at it. It may be NULL. */
PullbackError* pullback_graph_add_gradients(PullbackGraph* graph, const char* of,
                                            const char* const* wrt, size_t wrt_count,
                                            const char* prefix, const char* upstream);

/* Copy a parameter or a variable out and in. The dtype and the shape must match. */
PullbackError* pullback_state_get(const PullbackGraph* graph, const char* name,
                                  const DLTensor* into);
PullbackError* pullback_state_set(PullbackGraph* graph, const char* name, const DLTensor* value);
/* Random draws are a function of these. Each run that draws advances the step. */
PullbackError* pullback_state_get_random(const PullbackGraph* graph, uint64_t* seed, int64_t* step);
PullbackError* pullback_state_set_random(PullbackGraph* graph, uint64_t seed, int64_t step);

/* Whether dropout and its kin act. By default they do if the program updates a parameter. */
enum { PULLBACK_DEFAULT_MODE, PULLBACK_INFERENCE, PULLBACK_TRAINING };

/* Zeros are the defaults. */
typedef struct {
  size_t struct_size;   /* sizeof(PullbackCompileOptions), by which later options are told apart. */
  const char* device;   /* "cpu", "cuda" or "cuda:N". */
  int32_t threads;      /* 0 uses every core. */
  int32_t mode;         /* One of the three above. */
  int32_t check_finite; /* Fails a run that gives a NaN or an infinity, and names its node. */
  int32_t reserved;     /* 0. */
} PullbackCompileOptions;

/* A program of the named values, or of all the graph's outputs if there are none. `options` may be
 * NULL. */
PullbackError* pullback_compile(const PullbackGraph* graph, const char* const* outputs,
                                size_t output_count, const PullbackCompileOptions* options,
                                PullbackProgram** program);

/* Reads the inputs and writes the outputs, which may overlap inputs but not each other. If `names`
 * is NULL, the inputs are in the order of the graph's list. The first run with new shapes or
 * strides makes a plan. */
PullbackError* pullback_program_run(const PullbackProgram* program, const char* const* names,
                                    const DLTensor* inputs, size_t input_count,
                                    const DLTensor* outputs, size_t output_count);

/* Writes the `ndim` sizes that an output has with these inputs, whose data is not read. */
PullbackError* pullback_program_output_shape(const PullbackProgram* program,
                                             const char* const* names, const DLTensor* inputs,
                                             size_t input_count, size_t output, int64_t* shape,
                                             int32_t ndim);

#ifdef __cplusplus
}
#endif

#endif /* PULLBACK_C_API_H_ */

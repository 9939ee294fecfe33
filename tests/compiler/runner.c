/* Runs each model of models.h on inputs from stdin, and writes its code and outputs to stdout.
   It runs twice: whole, and then a unit at a time from the last. The results must be equal.
   A model with state is reset between those, and gives the results of its third run since. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "models.h"

typedef int (*task)(void *, int64_t, int64_t);
typedef void (*parallel_for)(void *, task, void *, int64_t, int64_t);
enum { MOST_TENSORS = 256 };

static void *guarded(size_t bytes) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), inside = (bytes + page - 1) / page * page;
  char *start = mmap(NULL, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED || (inside && mprotect(start + page, inside, PROT_READ | PROT_WRITE))) abort();
  return memset(start + page + inside - bytes, 0xA5, bytes);
}

static void backwards(void *pool, task run, void *argument, int64_t count, int64_t cycles) {
  if (pool != stdin || cycles < 1) abort();
  for (; count > 0; count--) run(argument, count - 1, count);
}

void run_model(int (*init)(void *), int (*run)(void *, const void *const *, void *const *),
    int (*run_parallel)(void *, const void *const *, void *const *, parallel_for, void *),
    int (*reset)(void *), size_t workspace_bytes, const size_t *input_bytes, const size_t *output_bytes) {
  const void *inputs[MOST_TENSORS];
  void *outputs[MOST_TENSORS], *again[MOST_TENSORS], *workspace = guarded(workspace_bytes);
  for (int i = 0; input_bytes[i]; i++) {
    void *input = guarded(input_bytes[i]);
    if (fread(input, 1, input_bytes[i], stdin) != input_bytes[i]) abort();
    inputs[i] = input;
  }
  for (int i = 0; output_bytes[i]; i++) {
    outputs[i] = guarded(output_bytes[i]);
    again[i] = guarded(output_bytes[i]);
  }
  if (run(workspace, inputs, outputs) != 6) abort();
  if (init(NULL) != 3 || init((char *)workspace + 8) != 4) abort();
  int code = init(workspace);
  if (code && run(workspace, inputs, outputs) != 6) abort();
  if (!code) {
    if (run(workspace, inputs, NULL) != 3) abort();
    code = run(workspace, inputs, outputs);
    if (reset && (reset(NULL) != 3 || reset(workspace))) abort();
    if (run_parallel(workspace, inputs, again, backwards, stdin) != code) abort();
  }
  for (int i = 0; output_bytes[i] && !code; i++)
    if (memcmp(outputs[i], again[i], output_bytes[i])) abort();
  for (int later = 0; reset && !code && later < 2; later++) code = run(workspace, inputs, outputs);
  fwrite(&code, sizeof code, 1, stdout);
  for (int i = 0; output_bytes[i]; i++) fwrite(outputs[i], 1, output_bytes[i], stdout);
}

/* Reads a count of runs. Each has its extents, its tensors' sizes and its inputs, and gets its code,
   and then each output's shape and contents. The sizes come from the test, not from the library. */
void run_resized(int (*init)(void *), int (*resize)(void *, const int32_t *),
    int (*output_shape)(const void *, int, int32_t *),
    int (*run)(void *, const void *const *, void *const *, parallel_for, void *),
    size_t workspace_bytes, int extent_count, int input_count, const int *ranks, int output_count) {
  void *workspace = guarded(workspace_bytes), *tensors[MOST_TENSORS];
  int32_t runs, extents[MOST_TENSORS], bytes[MOST_TENSORS], shape[32];
  if (resize(workspace, extents) != 6 || init(workspace) || !fread(&runs, 4, 1, stdin)) abort();
  while (runs--) {
    int count = input_count + output_count;
    if (fread(extents, 4, extent_count, stdin) != (size_t)extent_count) abort();
    if (fread(bytes, 4, count, stdin) != (size_t)count) abort();
    for (int i = 0; i < count; i++) tensors[i] = guarded(bytes[i]);
    for (int i = 0; i < input_count; i++)
      if (fread(tensors[i], 1, bytes[i], stdin) != (size_t)bytes[i]) abort();
    int code = resize(workspace, extents);
    int ran = run(workspace, (const void *const *)tensors, tensors + input_count, backwards, stdin);
    if (code && ran != 6) abort();
    code = code ? code : ran;
    fwrite(&code, sizeof code, 1, stdout);
    for (int i = 0; i < output_count && !code; i++) {
      if (output_shape(workspace, i, shape) || output_shape(workspace, -1, shape) != 4) abort();
      fwrite(shape, 4, ranks[i], stdout);
      fwrite(tensors[input_count + i], 1, bytes[input_count + i], stdout);
    }
  }
}

#define RUN_RESIZED(name, NAME)                                                            \
  run_resized(name##_init, name##_resize, name##_output_shape, name##_run_parallel,        \
      NAME##_WORKSPACE_BYTES, NAME##_EXTENT_COUNT, NAME##_INPUT_COUNT,                     \
      (const int[])NAME##_OUTPUT_RANKS, NAME##_OUTPUT_COUNT);

#define RUN(name, NAME)                                                                    \
  run_model(name##_init, name##_run, name##_run_parallel, NAME##_RESET,                    \
      NAME##_WORKSPACE_BYTES, (const size_t[])NAME##_INPUT_BYTES, (const size_t[])NAME##_OUTPUT_BYTES);

int main(void) {
  MODELS
  return 0;
}

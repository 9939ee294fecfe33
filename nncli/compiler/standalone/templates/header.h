/* Written by nncli $version for $platform, with the instruction set $isa. Link with lib$name.a. */

#ifndef NNCLI_${NAME}_H
#define NNCLI_${NAME}_H

#include <stdint.h>

/* The caller's memory for one run at a time. Concurrent runs need one each. */
#define ${NAME}_WORKSPACE_BYTES $workspace_bytes
#define ${NAME}_WORKSPACE_ALIGNMENT $alignment

/* A WHILE fails when it would repeat more often than this. */
#define ${NAME}_MAX_ITERATIONS $max_iterations

/* Tensors are row-major, and need only their type's natural alignment. An output may not overlap
   another tensor. A quantized value stands for SCALE * (value - ZERO_POINT). The lists of sizes
   end with 0. */
$inputs

$outputs

/* Each function returns 0 or one of NNAPI's result codes:
      3  UNEXPECTED_NULL     a pointer is null
      4  BAD_DATA            the workspace is not aligned
      5  OP_FAILED           the data breaks an operation's rule, such as an index out of range
      6  BAD_STATE           ${name}_init has not prepared a workspace at this address
      9  UNAVAILABLE_DEVICE  this CPU lacks the instruction set
     10  MISSED_DEADLINE_TRANSIENT  a WHILE passed ${NAME}_MAX_ITERATIONS */

#ifdef __cplusplus
extern "C" {
#endif

/* Prepares a workspace for any number of runs. Do not move or change the workspace afterwards. */
int ${name}_init(void *workspace);

/* Runs the model on the calling thread. Inputs and outputs are in model order. */
int ${name}_run(void *workspace, const void *const inputs[], void *const outputs[]);

/* Computes the units of one layer from `first` up to `stop`, which must be greater. */
typedef int (*${name}_task)(void *argument, int64_t first, int64_t stop);

/* Calls `task`, on any threads, for ranges that together cover the units 0 to `count` once, and
   returns when all are done. `cycles` estimates the whole work: share out only what is worth it. */
typedef void (*${name}_parallel_for)(
    void *pool, ${name}_task task, void *argument, int64_t count, int64_t cycles);

/* Like ${name}_run, with the caller's threads. The results are the same. */
int ${name}_run_parallel(void *workspace, const void *const inputs[], void *const outputs[],
    ${name}_parallel_for parallel_for, void *pool);$further

#ifdef __cplusplus
}
#endif

#endif

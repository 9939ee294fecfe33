/* Runs a model on stdin, in a program that has branch protection throughout. The system's C library
   may lack that, so this does without it. */

#include <stddef.h>

#include "model.h"

enum { READ = 63, WRITE = 64, EXIT = 93 };
static const unsigned long *auxiliary;
static _Alignas(MODEL_WORKSPACE_ALIGNMENT) char workspace[MODEL_WORKSPACE_BYTES];
static _Alignas(8) char input[MODEL_INPUT_0_BYTES], output[MODEL_OUTPUT_0_BYTES];

static long system_call(long number, long first, void *second, long third) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = first, x2 __asm__("x2") = third;
  register void *x1 __asm__("x1") = second;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}

void *memset(void *to, int value, size_t count) {
  while (count--) ((char *)to)[count] = (char)value;
  return to;
}

void *memcpy(void *to, const void *from, size_t count) {
  while (count--) ((char *)to)[count] = ((const char *)from)[count];
  return to;
}

unsigned long getauxval(unsigned long type) {
  const unsigned long *entry = auxiliary;
  while (*entry && *entry != type) entry += 2;
  return entry[1];
}

void begin(const unsigned long *stack) {
  int (*volatile init)(void *) = model_init; /* an indirect call needs a landing pad */
  for (auxiliary = stack + stack[0] + 2; *auxiliary++;) {}
  int code = system_call(READ, 0, input, sizeof input) != sizeof input || init(workspace) ||
             model_run(workspace, (const void *[]){input}, (void *[]){output});
  system_call(WRITE, 1, output, sizeof output);
  system_call(EXIT, code, NULL, 0);
}

__asm__(".text\n.globl _start\n_start: hint 34\nmov x0, sp\nb begin");

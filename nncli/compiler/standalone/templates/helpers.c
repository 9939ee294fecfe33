#define _POSIX_C_SOURCE 199309L

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "$name.h"

#ifdef _WIN32
#include <windows.h>

static double milliseconds(void) {
  LARGE_INTEGER ticks, rate;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&rate);
  return 1e3 * (double)ticks.QuadPart / (double)rate.QuadPart;
}
#else
static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}
#endif

enum { INPUTS = ${NAME}_INPUT_COUNT, OUTPUTS = ${NAME}_OUTPUT_COUNT };
static const size_t input_bytes[] = ${NAME}_INPUT_BYTES, output_bytes[] = ${NAME}_OUTPUT_BYTES;
static const void *inputs[INPUTS + 1];
static void *outputs[OUTPUTS], *memory;

static void *allocate(size_t bytes) {
  void *block = malloc(bytes);
  if (!block) {
    fprintf(stderr, "out of memory\n");
    exit(1);
  }
  return block;
}

static void *read_file(const char *path, size_t bytes) {
  void *contents = allocate(bytes);
  FILE *file = fopen(path, "rb");
  if (!file) {
    perror(path);
    exit(1);
  }
  if (fread(contents, 1, bytes, file) != bytes || fgetc(file) != EOF) {
    fprintf(stderr, "%s must hold exactly %lu bytes\n", path, (unsigned long)bytes);
    exit(1);
  }
  fclose(file);
  return contents;
}

static void write_file(const char *path, const void *contents, size_t bytes) {
  FILE *file = fopen(path, "wb");
  if (!file || fwrite(contents, 1, bytes, file) != bytes || fclose(file)) {
    perror(path);
    exit(1);
  }
}

static void check(const char *function, int code) {
  if (code) {
    fprintf(stderr, "%s returned %d, which $name.h explains\n", function, code);
    exit(1);
  }
}

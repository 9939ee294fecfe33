/* Runs the model on raw files, and prints its outputs' shapes and its time.

       ${name}_example EXTENT... INPUT... OUTPUT...

   Give the open extents in the header's order, then one file for each input and each output. */

$helpers
static size_t bytes_of(int (*shape_of)(const void *, int, int32_t[]), const void *workspace,
    int number, int rank, size_t element_bytes, const char *path) {
  int32_t shape[32];
  size_t bytes = element_bytes;
  check("a shape function", shape_of(workspace, number, shape));
  printf("%s:", path);
  for (int axis = 0; axis < rank; axis++) {
    bytes *= (size_t)shape[axis];
    printf(" %ld", (long)shape[axis]);
  }
  printf("\n");
  return bytes;
}

int main(int argc, char **argv) {
  enum { EXTENTS = ${NAME}_EXTENT_COUNT };
  const size_t alignment = ${NAME}_WORKSPACE_ALIGNMENT;
  const int input_ranks[] = ${NAME}_INPUT_RANKS, output_ranks[] = ${NAME}_OUTPUT_RANKS;
  const size_t input_elements[] = ${NAME}_INPUT_ELEMENT_BYTES;
  const size_t output_elements[] = ${NAME}_OUTPUT_ELEMENT_BYTES;
  char **files = argv + 1 + EXTENTS, *workspace;
  int32_t extents[EXTENTS + 1] = {0};
  double time;

  if (argc != 1 + EXTENTS + INPUTS + OUTPUTS) {
    fprintf(stderr, "usage: %s EXTENT... INPUT... OUTPUT...\n", argv[0]);
    fprintf(stderr, "The model has %d extent(s), %d input(s) and %d output(s).\n", EXTENTS, INPUTS,
        OUTPUTS);
    return 2;
  }
  for (int i = 0; i < EXTENTS; i++) extents[i] = atoi(argv[1 + i]);
  memory = allocate(${NAME}_WORKSPACE_BYTES + alignment - 1);
  workspace = (char *)memory + (alignment - (uintptr_t)memory % alignment) % alignment;
  check("${name}_init", ${name}_init(workspace));
  check("${name}_resize", ${name}_resize(workspace, extents));

  for (int i = 0; i < INPUTS; i++) {
    size_t bytes =
        bytes_of(${name}_input_shape, workspace, i, input_ranks[i], input_elements[i], files[i]);
    inputs[i] = bytes ? read_file(files[i], bytes) : allocate(input_bytes[i]);
  }
  for (int i = 0; i < OUTPUTS; i++) outputs[i] = allocate(output_bytes[i]);
  time = -milliseconds();
  check("${name}_run", ${name}_run(workspace, inputs, outputs));
  time += milliseconds();
  for (int i = 0; i < OUTPUTS; i++) {
    const char *path = files[INPUTS + i];
    write_file(path, outputs[i],
        bytes_of(${name}_output_shape, workspace, i, output_ranks[i], output_elements[i], path));
  }
  printf("%.3f ms\n", time);
  return 0;
}

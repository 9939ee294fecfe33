/* Runs the model on raw files, and prints its time.

       ${name}_example INPUT... OUTPUT... [RUNS]

   Give one file for each input, then one for each output, in model order. */

$helpers
int main(int argc, char **argv) {
  const size_t alignment = ${NAME}_WORKSPACE_ALIGNMENT;
  const int runs = argc == INPUTS + OUTPUTS + 2 ? atoi(argv[argc - 1]) : 1;
  double fastest = 0;
  char *workspace;

  if (argc < INPUTS + OUTPUTS + 1 || argc > INPUTS + OUTPUTS + 2 || runs < 1) {
    fprintf(stderr, "usage: %s INPUT... OUTPUT... [RUNS]\n", argv[0]);
    fprintf(stderr, "The model has %d input(s) and %d output(s).\n", INPUTS, OUTPUTS);
    return 2;
  }
  for (int i = 0; i < INPUTS; i++) inputs[i] = read_file(argv[1 + i], input_bytes[i]);
  for (int i = 0; i < OUTPUTS; i++) outputs[i] = allocate(output_bytes[i]);
  memory = allocate(${NAME}_WORKSPACE_BYTES + alignment - 1);
  workspace = (char *)memory + (alignment - (uintptr_t)memory % alignment) % alignment;

  check("${name}_init", ${name}_init(workspace));
  for (int run = 0; run < runs; run++) {
    double time = -milliseconds();
    check("${name}_run", ${name}_run(workspace, inputs, outputs));
    time += milliseconds();
    if (run == 0 || time < fastest) fastest = time;
    if (run > 0) continue; /* A model with state gives other results in later runs. */
    for (int i = 0; i < OUTPUTS; i++) write_file(argv[1 + INPUTS + i], outputs[i], output_bytes[i]);
  }
  printf("%.3f ms, the fastest of %d run(s)\n", fastest, runs);
  return 0;
}

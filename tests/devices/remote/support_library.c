/* A small NNAPI Support Library. Its devices compute some functions of one float32 tensor.
 *
 * "npu" is sound. "flaky" also takes operations at which it misbehaves: see `compute`.
 * The positions in the table are those of NnApiSLDriverImplFL5 in Android's
 * NeuralNetworksSupportLibraryImpl.h.
 */
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FLOOR = 8, RELU = 19, RELU1 = 20, TANH = 28, ABS = 38, EXP = 49, LOG = 60, NEG = 67 };
enum { RELU6 = 21, LOGISTIC = 14, RSQRT = 83, SIN = 85, SQRT = 88, TENSOR_FLOAT32 = 3, TENSOR_QUANT8_ASYMM = 5 };
enum { BAD_DATA = 4, OP_FAILED = 5, DEAD_OBJECT = 14, MOST = 64 };

typedef struct { int32_t code; uint32_t rank; const uint32_t *extents; float scale; int32_t zero; } Type;
typedef struct { int32_t code; uint32_t input, output; } Operation;
typedef struct {
    uint32_t operands, operations, inputs, outputs, input[MOST], output[MOST];
    struct { int32_t code; size_t size; const float *value; } operand[MOST];
    Operation operation[MOST];
} Model;
typedef struct { Model *model; float *value[MOST]; } Execution;
typedef struct { float time, power; } Cost;
typedef struct { int32_t code; Cost cost; } TypeCost;

static const char *const devices[] = {"npu", "flaky"};
static int live; /* models and executions: nncli must free them */

static int ok(void) { return 0; }
static int device_count(uint32_t *count) { puts("hello from the driver"); fflush(stdout); *count = 2; return 0; }
static int get_device(uint32_t index, const char **device) { *device = devices[index]; return 0; }
static int get_name(const char *device, const char **name) { *name = device; return 0; }
static int get_version(const char *device, const char **version) { *version = "7.1"; return 0; }
static int get_type(const char *device, int32_t *type) { *type = 4; return 0; }
static int get_level(const char *device, int64_t *level) { *level = device == devices[0] ? 30 : 10000; return 0; }
static int64_t runtime_level(void) { return 31; }
static int get_cost(const char *device, int32_t kind, Cost *cost) { *cost = (Cost){kind / 8.f, kind / 4.f}; return 0; }

static int each_cost(const char *device, void *context, void (*callback)(TypeCost, void *))
{
    if (!context) return BAD_DATA;
    callback((TypeCost){TENSOR_FLOAT32, {0.5f, 0.25f}}, context);
    callback((TypeCost){TENSOR_QUANT8_ASYMM, {2.f, 3.f}}, context);
    return 0;
}

static int new_model(Model **model) { *model = calloc(1, sizeof **model); return ++live > 20 ? OP_FAILED : 0; }
static void release(void *object) { live -= !!object; free(object); }

static int add_operand(Model *model, const Type *type)
{
    if (model->operands == MOST) return BAD_DATA;
    size_t size = 1;
    for (uint32_t axis = 0; axis < type->rank; axis++) size *= type->extents[axis];
    model->operand[model->operands].code = type->code;
    model->operand[model->operands++].size = type->rank ? size : 0;
    return 0;
}

static int set_value(Model *model, int32_t index, const float *value) { model->operand[index].value = value; return 0; }

static int add_operation(Model *model, int32_t code, uint32_t inputs, const uint32_t *input, uint32_t outputs, const uint32_t *output)
{
    if (code == RELU1) { fputs("this runtime has no RELU1\n", stderr); return BAD_DATA; }
    model->operation[model->operations++] = (Operation){code, *input, *output};
    return 0;
}

static int identify(Model *model, uint32_t inputs, const uint32_t *input, uint32_t outputs, const uint32_t *output)
{
    memcpy(model->input, input, (model->inputs = inputs) * sizeof *input);
    memcpy(model->output, output, (model->outputs = outputs) * sizeof *output);
    return inputs ? 0 : BAD_DATA;
}

static void tell_pid(int pid)
{
    FILE *file = getenv("DRIVER_PID_FILE") ? fopen(getenv("DRIVER_PID_FILE"), "w") : NULL;
    if (file) { fprintf(file, "%d", pid); fclose(file); }
}

static void hang(void)
{
    for (tell_pid(getpid());; usleep(20000)) fputs("waiting for the DSP\n", stderr);
}

static void start_helper(void)
{
    int pid = vfork();
    if (!pid) _exit(execlp("sleep", "sleep", "600", NULL));
    tell_pid(pid);
}

static int get_supported(Model *model, const char **device, uint32_t count, bool *supported)
{
    for (uint32_t n = 0; n < model->operations; n++) {
        Operation op = model->operation[n];
        bool is_flaky = *device == devices[1];
        if (is_flaky && op.code == TANH) abort();
        if (is_flaky && op.code == RELU6) hang();
        if (is_flaky && op.code == LOGISTIC) { start_helper(); abort(); }
        bool is_sound = op.code == ABS || op.code == NEG || op.code == RELU;
        bool is_trap = op.code == SQRT || op.code == EXP || op.code == LOG || op.code == RSQRT || op.code == FLOOR || op.code == SIN;
        supported[n] = (is_sound || (is_flaky && is_trap)) && model->operand[op.input].code == TENSOR_FLOAT32 &&
                       model->operand[op.input].size && model->operand[op.output].size;
    }
    return 0;
}

static int compile(Model *model, const char **device, uint32_t count, Model **compilation) { *compilation = model; return 0; }

static int finish_compiling(Model *model)
{
    for (uint32_t n = 0; n < model->operations; n++)
        if (model->operation[n].code == SIN) *(volatile int *)0 = 0;
    return 0;
}

static int new_execution(Model *model, Execution **execution)
{
    (*execution = calloc(1, sizeof **execution))->model = model;
    return ++live > 20 ? OP_FAILED : 0;
}

static int set_input(Execution *run, int32_t n, const Type *type, float *buffer) { run->value[run->model->input[n]] = buffer; return 0; }
static int set_output(Execution *run, int32_t n, const Type *type, float *buffer) { run->value[run->model->output[n]] = buffer; return 0; }

static int compute(Execution *run)
{
    static float temporaries[MOST][1 << 16];
    Model *model = run->model;
    if (getenv("DRIVER_MICROSECONDS")) usleep(atoi(getenv("DRIVER_MICROSECONDS")));
    for (uint32_t n = 0; n < model->operations; n++) {
        Operation op = model->operation[n];
        float *x = run->value[op.input] ?: (float *)model->operand[op.input].value ?: temporaries[op.input];
        float *y = run->value[op.output] ?: temporaries[op.output];
        if (op.code == SQRT) { fputs("no square roots today\n", stderr); abort(); }
        if (op.code == EXP) hang();
        if (op.code == LOG) { fputs("\033[31mout of logarithms\n", stderr); return OP_FAILED; }
        if (op.code == RSQRT) return DEAD_OBJECT;
        for (size_t i = 0; i < model->operand[op.input].size; i++)
            y[i] = op.code == ABS ? fabsf(x[i]) : op.code == NEG ? -x[i] : op.code == RELU ? fmaxf(x[i], 0) : floorf(x[i]);
        if (op.code == FLOOR) x[0] += 1;
    }
    return 0;
}

static struct { int64_t feature_level; void *function[100]; } table = {31, {
    [2] = compile, [3] = finish_compiling, [4] = ok /* Compilation_free */, [10] = ok /* setPreference */,
    [13] = ok /* getExtensionSupport */, [14] = get_level, [15] = get_name, [16] = get_type, [17] = get_version,
    [24] = compute, [25] = new_execution, [27] = release, [31] = set_input, [35] = set_output, [38] = ok /* setTimeout */,
    [51] = add_operand, [52] = add_operation, [53] = new_model, [54] = ok /* Model_finish */, [55] = release,
    [58] = get_supported, [59] = identify, [60] = ok /* relaxComputation */, [62] = ok /* per-channel scales */,
    [63] = set_value, [65] = ok /* setOperandValueFromModel */, [67] = get_device, [68] = device_count,
    [70] = runtime_level, [73] = get_cost, [74] = each_cost,
}};

void *ANeuralNetworks_getSLDriverImpl(void) { return &table; }

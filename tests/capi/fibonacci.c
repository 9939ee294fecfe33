/* The eight scenarios of Android's Fibonacci extension test, as rows of a table.
 * It prints what each one gives; test_programs.py holds what Android's test expects. */
#include <inttypes.h>
#include <string.h>

#include "nnapi.h"

#define EXTENSION "com.example.fibonacci"
#define MOST 10

typedef enum { FLOATS, INTEGERS, WIDE } Kind; /* WIDE: the extension's own 64-bit types */

typedef struct {
    const char *name;
    Kind input, output;
    uint32_t length; /* of the output */
    int n;
    uint32_t extra_inputs, extra_outputs;
    uint16_t operation;
    bool between_adds;
} Scenario;

static const Scenario SCENARIOS[] = {
    {"extension types", WIDE, WIDE, .length = 10, .n = 10},
    {"temporaries", FLOATS, FLOATS, .length = 10, .n = 10, .between_adds = true},
    {"wrong input type", INTEGERS, FLOATS, .length = 1},
    {"wrong output type", FLOATS, INTEGERS, .length = 1},
    {"wrong input value", FLOATS, FLOATS, .length = 1, .n = -1},
    {"two inputs", FLOATS, FLOATS, .length = 1, .extra_inputs = 1},
    {"two outputs", FLOATS, FLOATS, .length = 1, .extra_outputs = 1},
    {"unknown operation", FLOATS, FLOATS, .length = 1, .operation = 1},
};

static Device *devices[2]; /* the extension's, then the CPU */
static Model *model;
static uint32_t operand_count;

static void find_devices(void)
{
    uint32_t count;
    OK(NN(_getDeviceCount)(&count));
    while (count--) {
        Device *device;
        const char *name;
        bool offers;
        OK(NN(_getDevice)(count, &device));
        OK(NN(Device_getName)(device, &name));
        OK(NN(Device_getExtensionSupport)(device, EXTENSION, &offers));
        if (offers || !strcmp(name, "nnapi-reference")) {
            REQUIRE(!devices[!offers]);
            devices[!offers] = device;
        }
    }
    REQUIRE(devices[0] && devices[1]);
}

/* A vector or, with a length of 0, a scalar. */
static uint32_t operand(int32_t code, uint32_t length)
{
    OK(NN(Model_addOperand)(model, &(Type){code, length != 0, length ? &length : NULL, 0, 0}));
    return operand_count++;
}

static uint32_t argument(Kind kind, uint32_t length, bool is_output)
{
    if (kind != WIDE) return operand(kind == FLOATS ? TENSOR_FLOAT32 : TENSOR_INT32, length);
    int32_t code;
    OK(NN(Model_getExtensionOperandType)(model, EXTENSION, is_output, &code));
    if (!is_output) return operand(code, 0);
    struct { double scale; int64_t zero_point; } quantization = {0.5, 10};
    uint32_t index = operand(code, length);
    OK(NN(Model_setOperandExtensionData)(model, index, &quantization, sizeof quantization));
    return index;
}

static void add_zero(uint32_t from, uint32_t to, uint32_t length)
{
    static const char ZEROS[MOST * sizeof(float)];
    uint32_t inputs[] = {from, operand(TENSOR_FLOAT32, length), operand(INT32, 0)};
    OK(NN(Model_setOperandValue)(model, inputs[1], ZEROS, length * sizeof(float)));
    OK(NN(Model_setOperandValue)(model, inputs[2], ZEROS, sizeof(int32_t)));
    OK(NN(Model_addOperation)(model, ADD, 3, inputs, 1, &to));
}

static void build(const Scenario *s)
{
    uint32_t in[2], out[2], in_count = 1 + s->extra_inputs, out_count = 1 + s->extra_outputs;
    int32_t code;
    operand_count = 0;
    OK(NN(Model_create)(&model));
    for (uint32_t i = 0; i < in_count; i++) in[i] = argument(s->input, 1, false);
    for (uint32_t i = 0; i < out_count; i++) out[i] = argument(s->output, s->length, true);
    OK(NN(Model_getExtensionOperationType)(model, EXTENSION, s->operation, &code));
    if (s->between_adds) {
        uint32_t n = argument(FLOATS, 1, false), numbers = argument(FLOATS, s->length, true);
        add_zero(in[0], n, 1);
        OK(NN(Model_addOperation)(model, code, 1, &n, 1, &numbers));
        add_zero(numbers, out[0], s->length);
    } else {
        OK(NN(Model_addOperation)(model, code, in_count, in, out_count, out));
    }
    OK(NN(Model_identifyInputsAndOutputs)(model, in_count, in, out_count, out));
    OK(NN(Model_finish)(model));
}

static void execute(const Scenario *s, Compilation *compilation)
{
    bool is_wide = s->input == WIDE;
    size_t size = is_wide ? sizeof(int64_t) : sizeof(float);
    union { int64_t wide[MOST]; float real[MOST]; } n, numbers;
    if (is_wide) n.wide[0] = s->n;
    else n.real[0] = s->n;

    Execution *execution;
    OK(NN(Execution_create)(compilation, &execution));
    OK(NN(Execution_setInput)(execution, 0, NULL, &n, size));
    OK(NN(Execution_setOutput)(execution, 0, NULL, &numbers, s->length * size));
    int code = NN(Execution_compute)(execution);
    printf(", compute %d", code);
    for (uint32_t i = 0; code == NO_ERROR && i < s->length; i++) {
        printf(i ? " " : ", gives ");
        if (is_wide) printf("%" PRId64, numbers.wide[i]);
        else printf("%.9g", numbers.real[i]);
    }
    NN(Execution_free)(execution);
}

int main(void)
{
    find_devices();
    for (const Scenario *s = SCENARIOS; s < SCENARIOS + sizeof SCENARIOS / sizeof *s; s++) {
        build(s);
        bool supported[3];
        OK(NN(Model_getSupportedOperationsForDevices)(model, devices, 2, supported));
        printf("%s: supported", s->name);
        for (int i = 0; i < (s->between_adds ? 3 : 1); i++) printf(supported[i] ? " yes" : " no");

        Compilation *compilation;
        OK(NN(Compilation_createForDevices)(model, devices, 2, &compilation));
        int code = NN(Compilation_finish)(compilation);
        printf(", compile %d", code);
        if (code == NO_ERROR) execute(s, compilation);
        printf("\n");
        NN(Compilation_free)(compilation);
        NN(Model_free)(model);
    }
    return 0;
}

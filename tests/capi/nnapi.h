/* The few declarations that the test programs need. Real programs include the NDK's header. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { NO_ERROR = 0, BAD_DATA = 4, OP_FAILED = 5 };
enum { INT32 = 1, TENSOR_FLOAT32 = 3, TENSOR_INT32 = 4 };
enum { ADD = 0 };

typedef struct Device Device;
typedef struct Model Model;
typedef struct Compilation Compilation;
typedef struct Execution Execution;
typedef struct Event Event;
typedef struct {
    int32_t code;
    uint32_t rank;
    const uint32_t *extents;
    float scale;
    int32_t zero_point;
} Type;

#define NN(name) ANeuralNetworks##name

int NN(_getDeviceCount)(uint32_t *);
int NN(_getDevice)(uint32_t, Device **);
int NN(Device_getName)(const Device *, const char **);
int NN(Device_getExtensionSupport)(const Device *, const char *, bool *);
int NN(Model_create)(Model **);
int NN(Model_getExtensionOperandType)(Model *, const char *, uint16_t, int32_t *);
int NN(Model_getExtensionOperationType)(Model *, const char *, uint16_t, int32_t *);
int NN(Model_addOperand)(Model *, const Type *);
int NN(Model_setOperandValue)(Model *, int32_t, const void *, size_t);
int NN(Model_setOperandExtensionData)(Model *, int32_t, const void *, size_t);
int NN(Model_addOperation)(Model *, int32_t, uint32_t, const uint32_t *, uint32_t, const uint32_t *);
int NN(Model_identifyInputsAndOutputs)(Model *, uint32_t, const uint32_t *, uint32_t, const uint32_t *);
int NN(Model_finish)(Model *);
int NN(Model_getSupportedOperationsForDevices)(const Model *, Device *const *, uint32_t, bool *);
void NN(Model_free)(Model *);
int NN(Compilation_create)(Model *, Compilation **);
int NN(Compilation_createForDevices)(Model *, Device *const *, uint32_t, Compilation **);
int NN(Compilation_finish)(Compilation *);
void NN(Compilation_free)(Compilation *);
int NN(Execution_create)(Compilation *, Execution **);
int NN(Execution_setInput)(Execution *, int32_t, const Type *, const void *, size_t);
int NN(Execution_setOutput)(Execution *, int32_t, const Type *, void *, size_t);
int NN(Execution_compute)(Execution *);
int NN(Execution_startCompute)(Execution *, Event **);
void NN(Execution_free)(Execution *);
int NN(Event_wait)(Event *);
void NN(Event_free)(Event *);

#define REQUIRE(condition)                                                \
    do {                                                                  \
        if (!(condition)) {                                               \
            fprintf(stderr, "line %d: false: %s\n", __LINE__, #condition); \
            exit(1);                                                      \
        }                                                                 \
    } while (0)
#define OK(call) REQUIRE((call) == NO_ERROR)

/* Opens the library with dlopen, as TFLite does. Several threads make the first call at once. */
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "nnapi.h"

#define THREADS 6
#define CALL(name, ...) ((__typeof__(NN(name)) *)dlsym(library, "ANeuralNetworks" #name))(__VA_ARGS__)

static void *library;

static void *double_numbers(void *first)
{
    Model *model;
    Compilation *compilation;
    uint32_t one = 1, inputs[] = {0, 0, 1}, output = 2;
    Type vector = {TENSOR_FLOAT32, 1, &one, 0, 0}, scalar = {INT32, 0, NULL, 0, 0};
    OK(CALL(Model_create, &model));
    OK(CALL(Model_addOperand, model, &vector));
    OK(CALL(Model_addOperand, model, &scalar));
    OK(CALL(Model_addOperand, model, &vector));
    OK(CALL(Model_setOperandValue, model, 1, &(int32_t){0}, sizeof(int32_t)));
    OK(CALL(Model_addOperation, model, ADD, 3, inputs, 1, &output));
    OK(CALL(Model_identifyInputsAndOutputs, model, 1, inputs, 1, &output));
    OK(CALL(Model_finish, model));
    OK(CALL(Compilation_create, model, &compilation));
    OK(CALL(Compilation_finish, compilation));
    for (int i = 0; i < 50; i++) {
        Execution *execution;
        Event *event = NULL;
        float x = (intptr_t)first + i, y = -1;
        OK(CALL(Execution_create, compilation, &execution));
        OK(CALL(Execution_setInput, execution, 0, NULL, &x, sizeof x));
        OK(CALL(Execution_setOutput, execution, 0, NULL, &y, sizeof y));
        if (i % 2) OK(CALL(Execution_startCompute, execution, &event));
        OK(event ? CALL(Event_wait, event) : CALL(Execution_compute, execution));
        REQUIRE(y == 2 * x);
        CALL(Event_free, event);
        CALL(Execution_free, execution);
    }
    CALL(Compilation_free, compilation);
    CALL(Model_free, model);
    return NULL;
}

int main(void)
{
    signal(SIGINT, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    for (int round = 0; round < 2; round++) {
        REQUIRE((library = dlopen("libneuralnetworks.so", RTLD_LAZY | RTLD_LOCAL)));
        pthread_t threads[THREADS];
        for (intptr_t i = 0; i < THREADS; i++)
            OK(pthread_create(&threads[i], NULL, double_numbers, (void *)(100 * i)));
        for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
        OK(dlclose(library));
    }
    REQUIRE(signal(SIGINT, SIG_DFL) == SIG_DFL && signal(SIGPIPE, SIG_DFL) == SIG_DFL);
    REQUIRE(!strcmp(setlocale(LC_ALL, NULL), "C"));
    puts("done");
    return 0;
}

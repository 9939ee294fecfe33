/* Starts Python for libneuralnetworks.so, or joins the one that the process already has.
 *
 * cffi's embedding mode would do this, but it finds no virtual environment, a function whose
 * start failed returns 0, which NNAPI reads as success, and under Python 3.11 its start-up lock
 * hangs in a process that has imported PyTorch.
 *
 * library.py defines EXECUTABLE, FIND_NNCLI and ATTACH before this file, and puts the wrappers
 * after it.
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
#define BUILT_FOR Py_STRINGIFY(PY_MAJOR_VERSION) "." Py_STRINGIFY(PY_MINOR_VERSION)
#define OP_FAILED 5

PyMODINIT_FUNC PyInit__nncli_neuralnetworks(void); /* cffi writes it, below */

static pthread_once_t python_once = PTHREAD_ONCE_INIT, nncli_once = PTHREAD_ONCE_INIT;
static atomic_bool has_started;
static const char *_Atomic failure;

/* The program keeps its own signal handlers, locale and stdio buffers. */
static PyStatus initialize_python(void)
{
    PyPreConfig preconfig;
    PyPreConfig_InitPythonConfig(&preconfig);
    preconfig.configure_locale = 0;
    preconfig.utf8_mode = 1;
    PyStatus status = Py_PreInitialize(&preconfig);
    if (PyStatus_Exception(status)) return status;

    PyConfig config;
    PyConfig_InitPythonConfig(&config);
    config.install_signal_handlers = 0;
    config.configure_c_stdio = 0;
    status = PyConfig_SetBytesString(&config, &config.program_name, EXECUTABLE);
    if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
    PyConfig_Clear(&config);
    if (PyStatus_Exception(status)) return status;

    /* The first import of this module takes over Ctrl-C, whatever the configuration says. */
    struct sigaction interrupt;
    sigaction(SIGINT, NULL, &interrupt);
    Py_XDECREF(PyImport_ImportModule("_signal"));
    sigaction(SIGINT, &interrupt, NULL);
    return status;
}

static void start_python(void)
{
    if (strncmp(Py_GetVersion(), BUILT_FOR ".", strlen(BUILT_FOR ".")) != 0) {
        failure = "the library is for Python " BUILT_FOR ", but this process has another";
        return;
    }
    if (Py_IsInitialized()) return;

    /* If the program opened us with dlopen, NumPy would not otherwise see libpython's symbols. */
    Dl_info libpython;
    if (dladdr((void *)Py_IsInitialized, &libpython))
        dlopen(libpython.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD);

    if (PyStatus_Exception(initialize_python()))
        failure = "cannot start " EXECUTABLE;
    else
        PyEval_SaveThread();
}

static bool run(const char *code)
{
    PyObject *names = PyDict_New();
    PyObject *result = names ? PyRun_String(code, Py_file_input, names, names) : NULL;
    Py_XDECREF(result);
    Py_XDECREF(names);
    return result != NULL;
}

static void start_nncli(void)
{
    static char reason[400];
    PyGILState_STATE state = PyGILState_Ensure();
    if (run(FIND_NNCLI) && PyInit__nncli_neuralnetworks() && run(ATTACH)) {
        has_started = true;
    } else {
        PyObject *type, *error, *traceback;
        PyErr_Fetch(&type, &error, &traceback);
        PyObject *text = PyObject_Str(error);
        const char *cause = text ? PyUnicode_AsUTF8(text) : NULL;
        snprintf(reason, sizeof reason, "cannot load nncli: %s", cause ? cause : "unknown cause");
        failure = reason;
        PyErr_Clear();
        Py_XDECREF(text);
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    }
    PyGILState_Release(state);
}

/* Whether the Python half may be called. If not, it says why on behalf of `function`. */
static bool ready(const char *function)
{
    if (has_started) return Py_IsInitialized(); /* a Python host frees objects as it exits */

    pthread_once(&python_once, start_python);
    if (!failure && Py_IsInitialized()) {
        /* A caller that holds the GIL must give it up while it waits for another thread's start. */
        PyGILState_STATE state = PyGILState_Ensure();
        Py_BEGIN_ALLOW_THREADS
        pthread_once(&nncli_once, start_nncli);
        Py_END_ALLOW_THREADS
        PyGILState_Release(state);
    }
    if (failure && function)
        fprintf(stderr,
                "nncli: %s: OP_FAILED: %s\n"
                "  fix: run `nncli c-library` again, with the Python that is to serve the program\n",
                function, failure);
    return has_started;
}

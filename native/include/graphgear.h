/* Runs a graphgear bundle or build. docs/native.md is the guide.
 *
 * A session may be used from several threads at once, and a state from one at a time. No function keeps a pointer that
 * it is given, unless it says so. */
#ifndef GRAPHGEAR_H
#define GRAPHGEAR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__)
#pragma GCC visibility push(default)
#endif

typedef enum gg_status {
    GG_OK = 0,
    GG_BAD_ARGUMENT, /* The call is wrong, or an input's name, type or rank. */
    GG_BAD_BUNDLE,   /* A file is missing or damaged. */
    GG_UNSUPPORTED,  /* The plan needs something that this runtime leaves out, such as strings. */
    GG_NO_GEAR,      /* Nothing serves a request of these sizes. */
    GG_RUN_FAILED,   /* A block or a backend failed. */
    GG_NO_MEMORY,
    GG_STOPPED /* The caller's gg_on_piece asked for it. */
} gg_status;

/* Why this thread's last call failed. It lasts until the thread's next call. */
const char* gg_last_error(void);

/* The numbers are ONNX's. */
typedef enum gg_dtype {
    GG_FLOAT32 = 1,
    GG_UINT8 = 2,
    GG_INT8 = 3,
    GG_UINT16 = 4,
    GG_INT16 = 5,
    GG_INT32 = 6,
    GG_INT64 = 7,
    GG_BOOL = 9,
    GG_FLOAT16 = 10,
    GG_FLOAT64 = 11,
    GG_UINT32 = 12,
    GG_UINT64 = 13
} gg_dtype;

/* A view of row-major elements. */
typedef struct gg_tensor {
    const char* name;
    gg_dtype dtype;
    size_t rank;
    const int64_t* shape;
    void* data; /* An input's is only read. */
    size_t bytes;
} gg_tensor;

/* Backends. One runs the blocks that a vendor's toolchain has compiled. */

typedef struct gg_block {
    const char* path;
    /* In the order, types and layouts of the vendor's file. Their `data` is null. */
    const gg_tensor* inputs;
    size_t input_count;
    const gg_tensor* outputs;
    size_t output_count;
    /* Above 1, they share this file, and these are the first's ports. A run's shapes say which is meant. */
    size_t gears;
} gg_block;

/* A callback returns null, or a message that lasts until its thread's next callback. A session's calls never
 * overlap. It loads each file once, when that is first run. */
typedef struct gg_backend {
    void* context;
    const char* (*load)(void* context, const gg_block* block, void** loaded);
    /* It fills `outputs`, which the library has allocated. */
    const char* (*run)(void* context, void* loaded, const gg_tensor* inputs, const gg_tensor* outputs);
    void (*unload)(void* context, void* loaded);
} gg_backend;

/* Sessions. */

/* Zero is each field's default. */
typedef struct gg_options {
    const char* onnxruntime_library; /* A process has only one, which its first session loads. */
    const char* qnn_library;         /* Qualcomm's provider for onnxruntime. */
    const gg_backend* backend; /* For Rockchip or Canaan. It is copied, and its context must outlive the session. */
    int threads;
    int no_optimise;                /* Switches onnxruntime's own rewrites off. */
    int64_t max_trips;              /* A loop fails after so many trips in a run of a gear. The default is 2^24. */
    const char* const* qnn_options; /* For that provider: a name, its value, and so on, and then null. */
} gg_options;

typedef struct gg_session gg_session;
typedef struct gg_state gg_state;
typedef struct gg_outputs gg_outputs;

/* It sets ORT_DISABLE_TELEMETRY=1 unless that is set. Set it yourself if other threads read the environment. */
gg_status gg_open(const char* folder, const gg_options* options, gg_session** session);
void gg_close(gg_session* session); /* Free its states first. */

/* The model's ports, in the plan's order. A size that varies is -1. They last as long as the session. */
const gg_tensor* gg_input_ports(const gg_session* session, size_t* count);
const gg_tensor* gg_output_ports(const gg_session* session, size_t* count);

/* Inputs are matched by name. One that is left out takes its default. */
gg_status gg_run(gg_session* session, const gg_tensor* inputs, size_t count, gg_outputs** outputs);
const gg_tensor* gg_tensors(const gg_outputs* outputs, size_t* count);
void gg_free_outputs(gg_outputs* outputs);

/* It gets the outputs piece by piece, as tiles make them. They last until it returns. Anything but 0 stops the run. */
typedef int (*gg_on_piece)(void* context, const gg_tensor* outputs, size_t count);
gg_status gg_run_in_pieces(gg_session* session, const gg_tensor* inputs, size_t count, gg_on_piece on_piece,
                           void* context);

/* States. One feeds the carried outputs of each step to the next. */

gg_status gg_new_state(gg_session* session, gg_state** state);
/* A carried input that is given replaces what was carried. Carried outputs are left out unless `with_carried`, as a
 * cache is then copied. A step that fails leaves the state as it was. */
gg_status gg_step(gg_state* state, const gg_tensor* inputs, size_t count, int with_carried, gg_outputs** outputs);
/* Keeps the first `length` positions of each cache. */
gg_status gg_truncate(gg_state* state, int64_t length);
void gg_free_state(gg_state* state);

#if defined(__GNUC__)
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif
#endif

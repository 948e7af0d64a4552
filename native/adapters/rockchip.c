#include "rockchip.h"

#include <rknn_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct network {
    rknn_context context;
    int has_gears;
    int has_shapes; /* Whether the runtime has been given those in `attributes`. */
    rknn_input_output_num counts;
    rknn_tensor_attr* attributes; /* Of the inputs. */
    rknn_input* inputs;
    rknn_output* outputs;
} network;

/* Null if the call has succeeded. */
static const char* failure(const char* call, int status) {
    static __thread char message[80];
    if (status == RKNN_SUCC) return NULL;
    snprintf(message, sizeof message, "%s returned %d", call, status);
    return message;
}

static int find_type(gg_dtype dtype, rknn_tensor_type* type) {
    switch (dtype) {
        case GG_FLOAT32: *type = RKNN_TENSOR_FLOAT32; return 1;
        case GG_FLOAT16: *type = RKNN_TENSOR_FLOAT16; return 1;
        case GG_INT16: *type = RKNN_TENSOR_INT16; return 1;
        case GG_INT32: *type = RKNN_TENSOR_INT32; return 1;
        case GG_INT64: *type = RKNN_TENSOR_INT64; return 1;
        case GG_BOOL: *type = RKNN_TENSOR_BOOL; return 1;
        default: return 0;
    }
}

static const char* describe_inputs(network* net, const gg_block* block) {
    for (uint32_t index = 0; index < net->counts.n_input; ++index) {
        rknn_tensor_attr* attribute = &net->attributes[index];
        attribute->index = index;
        int status = rknn_query(net->context, RKNN_QUERY_INPUT_ATTR, attribute, sizeof *attribute);
        if (status != RKNN_SUCC) return failure("rknn_query", status);
        const gg_tensor* port = &block->inputs[index];
        if (strcmp(attribute->name, port->name) != 0 || attribute->n_dims != port->rank) {
            return "the file's inputs are not those of the plan";
        }
        if (!find_type(port->dtype, &net->inputs[index].type)) return "an input has a type that this adapter lacks";
        net->inputs[index].index = index;
        net->inputs[index].fmt = attribute->fmt;
        net->inputs[index].pass_through = 0; /* So the runtime quantises, and makes the NPU's own layout. */
    }
    return NULL;
}

static const char* describe(network* net, const gg_block* block) {
    int status = rknn_query(net->context, RKNN_QUERY_IN_OUT_NUM, &net->counts, sizeof net->counts);
    if (status != RKNN_SUCC) return failure("rknn_query", status);
    if (net->counts.n_input != block->input_count || net->counts.n_output != block->output_count) {
        return "the file has another number of ports than the plan";
    }
    net->has_gears = block->gears > 1;
    net->attributes = calloc(block->input_count, sizeof *net->attributes);
    net->inputs = calloc(block->input_count, sizeof *net->inputs);
    net->outputs = calloc(block->output_count, sizeof *net->outputs);
    if (!net->attributes || !net->inputs || !net->outputs) return "out of memory";
    return describe_inputs(net, block);
}

static void unload(void* context, void* loaded) {
    (void)context;
    network* net = loaded;
    rknn_destroy(net->context);
    free(net->attributes);
    free(net->inputs);
    free(net->outputs);
    free(net);
}

static const char* load(void* context, const gg_block* block, void** loaded) {
    network* net = calloc(1, sizeof *net);
    if (!net) return "out of memory";
    int status = rknn_init(&net->context, (void*)block->path, 0, 0, NULL); /* A size of 0 means a path. */
    if (status != RKNN_SUCC) {
        free(net);
        return failure("rknn_init", status);
    }
    const char* message = describe(net, block);
    if (message) {
        unload(context, net);
        return message;
    }
    *loaded = net;
    return NULL;
}

static const char* choose_gear(network* net, const gg_tensor* inputs) {
    for (uint32_t index = 0; index < net->counts.n_input; ++index) {
        uint32_t* sizes = net->attributes[index].dims;
        for (size_t axis = 0; axis < inputs[index].rank; ++axis) {
            if (sizes[axis] != inputs[index].shape[axis]) net->has_shapes = 0;
            sizes[axis] = (uint32_t)inputs[index].shape[axis];
        }
    }
    if (net->has_shapes) return NULL;
    int status = rknn_set_input_shapes(net->context, net->counts.n_input, net->attributes);
    net->has_shapes = status == RKNN_SUCC;
    return failure("rknn_set_input_shapes", status);
}

static const char* give_inputs(network* net, const gg_tensor* inputs) {
    for (uint32_t index = 0; index < net->counts.n_input; ++index) {
        net->inputs[index].buf = inputs[index].data;
        net->inputs[index].size = (uint32_t)inputs[index].bytes;
    }
    return failure("rknn_inputs_set", rknn_inputs_set(net->context, net->counts.n_input, net->inputs));
}

/* The runtime allocates the results, so that a plan that is wrong about their sizes cannot make it overrun a buffer. */
static const char* take_outputs(network* net, const gg_tensor* outputs) {
    for (uint32_t index = 0; index < net->counts.n_output; ++index) {
        net->outputs[index] = (rknn_output){.index = index, .want_float = outputs[index].dtype == GG_FLOAT32};
    }
    int status = rknn_outputs_get(net->context, net->counts.n_output, net->outputs, NULL);
    if (status != RKNN_SUCC) return failure("rknn_outputs_get", status);
    const char* message = NULL;
    for (uint32_t index = 0; index < net->counts.n_output; ++index) {
        if (net->outputs[index].size == outputs[index].bytes) {
            memcpy(outputs[index].data, net->outputs[index].buf, outputs[index].bytes);
        } else {
            message = "an output has another size than the plan says";
        }
    }
    rknn_outputs_release(net->context, net->counts.n_output, net->outputs);
    return message;
}

static const char* run(void* context, void* loaded, const gg_tensor* inputs, const gg_tensor* outputs) {
    (void)context;
    network* net = loaded;
    const char* message = net->has_gears ? choose_gear(net, inputs) : NULL;
    if (!message) message = give_inputs(net, inputs);
    if (!message) message = failure("rknn_run", rknn_run(net->context, NULL));
    if (!message) message = take_outputs(net, outputs);
    return message;
}

const gg_backend* gg_rockchip_backend(void) {
    static const gg_backend backend = {.load = load, .run = run, .unload = unload};
    return &backend;
}

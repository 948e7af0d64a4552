// The C API: it checks the caller's arguments, and turns exceptions into statuses.
#include <onnxruntime_cxx_api.h>

#include <cstdio>
#include <cstring>

#include "state.h"

using namespace gg;

struct gg_session {
    gg_session(const char* folder, const gg_options& options) : server(folder, options) {}

    Server server;
    List<gg_tensor> input_ports, output_ports;
};

struct gg_state {
    State state;
};

// It owns all that its views point to, and so may outlive its session.
struct gg_outputs {
    List<std::string> names;
    Tensors tensors;
    List<gg_tensor> views;
};

namespace {

// A fixed buffer, so that telling of a lack of memory needs none.
thread_local std::array<char, 2048> last_error;

gg_status report(gg_status status, const char* message, const char* detail = "") {
    std::snprintf(last_error.data(), last_error.size(), "%s%s", message, detail);
    return status;
}

template <typename Call>
gg_status guarded(Call call) noexcept {
    try {
        call();
        return report(GG_OK, "");
    } catch (const Error& error) {
        return report(error.status, error.what());
    } catch (const Ort::Exception& error) {
        return report(GG_RUN_FAILED, "the run failed: ", error.what());
    } catch (const std::bad_alloc&) {
        return report(GG_NO_MEMORY, "there is not enough memory");
    } catch (const std::exception& error) {  // A checked access of the standard library's, which a sound plan passes.
        return report(GG_BAD_BUNDLE,
                      "the bundle is damaged. Copy it again in full, or compile it again: ", error.what());
    } catch (...) {
        return report(GG_RUN_FAILED, "a callback threw an exception");
    }
}

template <typename T>
T& required(T* pointer, const char* name) {
    require(pointer != nullptr, GG_BAD_ARGUMENT, "the argument ", name, " is null");
    return *pointer;
}

gg_tensor describe(const Port& port) {
    return {port.name.c_str(), port.dtype, port.dims.size(), port.dims.data(), nullptr, 0};
}

const gg_tensor* listed(const List<gg_tensor>* views, size_t* count) {
    if (count != nullptr) *count = views != nullptr ? views->size() : 0;
    return views != nullptr ? views->data() : nullptr;
}

Tensor as_input(const gg_tensor& given, const Port& port) {
    // A C caller can put any number into an enum, and C++ may not read that as one.
    int number = 0;
    std::memcpy(&number, &given.dtype, sizeof number);
    try {
        const std::optional<gg_dtype> dtype = dtype_numbered(number);
        require(dtype.has_value(), GG_BAD_ARGUMENT, "its type is unknown");
        require(dtype == port.dtype, GG_BAD_ARGUMENT, "it is ", dtype.value(), ", not ", port.dtype);
        require(given.rank <= max_rank && (given.rank == 0 || given.shape != nullptr), GG_BAD_ARGUMENT,
                "it has no shape, or more than ", max_rank, " axes");
        return {port.dtype, Shape(given.shape, given.shape + given.rank), given.data, given.bytes};
    } catch (const Error& error) {
        throw Error(GG_BAD_ARGUMENT, text("the input \"", port.name, "\" is wrong: ", error.what()));
    }
}

Given by_position(const Plan& plan, const gg_tensor* inputs, size_t count) {
    Given given(plan.inputs.size());
    for (size_t number = 0; number < count; ++number) {
        const gg_tensor& input = (&required(inputs, "inputs"))[number];
        const std::string_view name = &required(input.name, "inputs[].name");
        const Port* port = plan.inputs.find([&](const Port& each) { return each.name == name; });
        if (port == nullptr) {
            throw Error(GG_BAD_ARGUMENT,
                        text("the input \"", name, "\" is unknown, or was pinned at compile time. The inputs are ",
                             plan.inputs.map([](const Port& each) { return each.name; }), "."));
        }
        std::optional<Tensor>& value = given[port - plan.inputs.data()];
        require(!value, GG_BAD_ARGUMENT, "the input \"", name, "\" is given twice");
        value = as_input(input, *port);
    }
    return given;
}

// In the model's types, whichever the gears have.
std::unique_ptr<gg_outputs> as_outputs(const Plan& plan, Tensors results, bool with_carried = true) {
    auto outputs = std::make_unique<gg_outputs>();
    for (const Port& port : plan.outputs) {
        const Carry* carry = plan.carry.find([&](const Carry& each) { return each.output == port.first_namesake; });
        if (carry && !with_carried) continue;
        Tensor result = results[port.first_namesake];
        if (carry && carry->dtype) result = cast(result, port.dtype);
        require_intact(result.dtype() == port.dtype, "the output \"", port.name, "\" is ", result.dtype(), ", not ",
                       port.dtype);
        outputs->names.push_back(port.name);
        outputs->tensors.push_back(std::move(result));
    }
    results.clear();  // So that only what something else refers to is copied.
    for (Tensor& tensor : outputs->tensors) {
        tensor.unshare();
        outputs->views.push_back(tensor.view(outputs->names[outputs->views.size()].c_str()));
    }
    return outputs;
}

}  // namespace

const char* gg_last_error(void) { return last_error.data(); }

gg_status gg_open(const char* folder, const gg_options* options, gg_session** session) {
    return guarded([&] {
        required(session, "session") = nullptr;
        const gg_options settings = options != nullptr ? *options : gg_options{};
        require(settings.threads >= 0 && settings.max_trips >= 0, GG_BAD_ARGUMENT,
                "threads and max_trips cannot be negative");
        auto opened = std::make_unique<gg_session>(&required(folder, "folder"), settings);
        opened->input_ports = opened->server.plan().inputs.map(describe);
        opened->output_ports = opened->server.plan().outputs.map(describe);
        *session = opened.release();
    });
}

void gg_close(gg_session* session) { delete session; }

const gg_tensor* gg_input_ports(const gg_session* session, size_t* count) {
    return listed(session != nullptr ? &session->input_ports : nullptr, count);
}

const gg_tensor* gg_output_ports(const gg_session* session, size_t* count) {
    return listed(session != nullptr ? &session->output_ports : nullptr, count);
}

gg_status gg_run(gg_session* session, const gg_tensor* inputs, size_t count, gg_outputs** outputs) {
    return guarded([&] {
        required(outputs, "outputs") = nullptr;
        const Server& server = required(session, "session").server;
        Tensors results = server.answer(server.feeds_for(by_position(server.plan(), inputs, count))).outputs;
        *outputs = as_outputs(server.plan(), std::move(results)).release();
    });
}

const gg_tensor* gg_tensors(const gg_outputs* outputs, size_t* count) {
    return listed(outputs != nullptr ? &outputs->views : nullptr, count);
}

void gg_free_outputs(gg_outputs* outputs) { delete outputs; }

gg_status gg_run_in_pieces(gg_session* session, const gg_tensor* inputs, size_t count, gg_on_piece on_piece,
                           void* context) {
    return guarded([&] {
        const Server& server = required(session, "session").server;
        required(on_piece, "on_piece");
        server.answer_in_pieces(server.feeds_for(by_position(server.plan(), inputs, count)), [&](Tensors piece) {
            const std::unique_ptr<gg_outputs> outputs = as_outputs(server.plan(), std::move(piece));
            const int verdict = on_piece(context, outputs->views.data(), outputs->views.size());
            require(verdict == 0, GG_STOPPED, "the callback stopped the run");
        });
    });
}

gg_status gg_new_state(gg_session* session, gg_state** state) {
    return guarded([&] {
        required(state, "state") = nullptr;
        *state = new gg_state{State(required(session, "session").server)};
    });
}

gg_status gg_step(gg_state* state, const gg_tensor* inputs, size_t count, int with_carried, gg_outputs** outputs) {
    return guarded([&] {
        required(outputs, "outputs") = nullptr;
        const Plan& plan = required(state, "state").state.plan();
        state->state.step(by_position(plan, inputs, count), [&](Tensors results) {
            *outputs = as_outputs(plan, std::move(results), with_carried != 0).release();
        });
    });
}

gg_status gg_truncate(gg_state* state, int64_t length) {
    return guarded([&] { required(state, "state").state.truncate(length); });
}

void gg_free_state(gg_state* state) { delete state; }

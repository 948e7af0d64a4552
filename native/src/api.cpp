// The C API: it checks the caller's arguments, and turns exceptions into statuses.
#include <algorithm>
#include <cstring>
#include <new>

#include "errors.h"
#include "state.h"

using gg::fail;

struct gg_session {
    gg_session(const char* folder, const gg_options& options) : server(folder, options) {}

    gg::Server server;
    std::vector<gg_tensor> input_ports;
    std::vector<gg_tensor> output_ports;
};

struct gg_state {
    const gg_session& session;
    gg::State state;
};

// It owns all that its views point to, and so may outlive its session.
struct gg_outputs {
    struct Output {
        std::string name;
        gg::Tensor tensor;
    };

    std::vector<Output> outputs;
    std::vector<gg_tensor> views;
};

namespace {

// A fixed buffer, so that telling of a lack of memory needs none.
thread_local std::array<char, 2048> last_error;

gg_status report(gg_status status, const char* message) {
    const size_t length = std::min(std::strlen(message), last_error.size() - 1);
    std::memcpy(last_error.data(), message, length);
    last_error[length] = '\0';
    return status;
}

template <typename Call>
gg_status guarded(Call call) noexcept {
    try {
        call();
        return report(GG_OK, "");
    } catch (const gg::Error& error) {
        return report(error.status, error.what());
    } catch (const std::bad_alloc&) {
        return report(GG_NO_MEMORY, "there is not enough memory");
    } catch (const std::exception& error) {
        return report(GG_RUN_FAILED, error.what());
    } catch (...) {
        return report(GG_RUN_FAILED, "a callback threw an exception");
    }
}

template <typename T>
T& required(T* pointer, const char* name) {
    if (pointer == nullptr) {
        fail(GG_BAD_ARGUMENT, "the argument ", name, " is null");
    }
    return *pointer;
}

std::vector<gg_tensor> describe(const std::vector<gg::Port>& ports) {
    std::vector<gg_tensor> views;
    views.reserve(ports.size());
    for (const gg::Port& port : ports) {
        views.push_back({port.name.c_str(), port.dtype, port.dims.size(), port.dims.data(), nullptr, 0});
    }
    return views;
}

const gg_tensor* listed(const std::vector<gg_tensor>* views, size_t* count) {
    if (count != nullptr) {
        *count = views != nullptr ? views->size() : 0;
    }
    return views != nullptr ? views->data() : nullptr;
}

// Inputs mostly come in the plan's order, so the search starts at `likely`.
size_t position_of(const std::vector<gg::Port>& ports, const char* name, size_t likely) {
    for (size_t tried = 0; tried < ports.size(); ++tried) {
        if (const size_t position = (likely + tried) % ports.size(); ports[position].name == name) {
            return position;
        }
    }
    std::string names;
    for (const gg::Port& port : ports) {
        names += (names.empty() ? "" : ", ") + port.name;
    }
    fail(GG_BAD_ARGUMENT, "the input \"", name, "\" is unknown, or was pinned at compile time. The inputs are: ", names,
         ".");
}

gg::Tensor as_input(const gg_tensor& given, const gg::Port& port) {
    // A C caller can put any number into an enum, and C++ may not read that as one.
    int number = 0;
    static_assert(sizeof number == sizeof given.dtype);
    std::memcpy(&number, &given.dtype, sizeof number);
    if (const std::optional<gg_dtype> dtype = gg::dtype_numbered(number); dtype != port.dtype) {
        fail(GG_BAD_ARGUMENT, "the input \"", port.name, "\" is ", dtype ? gg::name_of(*dtype) : "of an unknown type",
             ", not ", gg::name_of(port.dtype));
    }
    if (given.rank > gg::max_rank || (given.rank > 0 && given.shape == nullptr)) {
        fail(GG_BAD_ARGUMENT, "the input \"", port.name, "\" has no shape, or more than ", gg::max_rank, " axes");
    }
    try {
        gg::Tensor tensor(port.dtype, gg::Shape(given.shape, given.shape + given.rank), given.data, given.bytes);
        // A backend may need a pointer, and one that is aligned.
        const bool is_aligned = reinterpret_cast<uintptr_t>(given.data) % gg::item_bytes(port.dtype) == 0;
        if (given.data == nullptr || !is_aligned) {
            return tensor.copy();
        }
        return tensor;
    } catch (const gg::Error& error) {
        fail(GG_BAD_ARGUMENT, "the input \"", port.name, "\" is wrong: ", error.what());
    }
}

gg::Given by_position(const gg::Plan& plan, const gg_tensor* inputs, size_t count) {
    gg::Given given(plan.inputs.size());
    for (size_t number = 0; number < count; ++number) {
        const gg_tensor& input = (&required(inputs, "inputs"))[number];
        const size_t position = position_of(plan.inputs, &required(input.name, "inputs[].name"), number);
        if (given[position]) {
            fail(GG_BAD_ARGUMENT, "the input \"", input.name, "\" is given twice");
        }
        given[position] = as_input(input, plan.inputs[position]);
    }
    return given;
}

gg::Tensors feeds_for(const gg::Server& server, const gg_tensor* inputs, size_t count) {
    const gg::Given given = by_position(server.plan(), inputs, count);
    gg::Tensors feeds;
    feeds.reserve(given.size());
    for (size_t input = 0; input < given.size(); ++input) {
        feeds.push_back(gg::feed_for(server.files(), given, input));
    }
    return feeds;
}

// `results` has a tensor for each output, or an optional one.
template <typename Results>
std::unique_ptr<gg_outputs> as_outputs(const gg::Plan& plan, Results results) {
    for (size_t output = 0; output < results.size(); ++output) {
        results[output] = results.at(plan.outputs.at(output).first_namesake);
    }
    auto owned = std::make_unique<gg_outputs>();
    owned->outputs.reserve(results.size());  // So that no view is left behind by a move.
    for (size_t output = 0; output < results.size(); ++output) {
        std::optional<gg::Tensor> result = std::move(results[output]);
        const gg::Port& port = plan.outputs.at(output);
        if (result && result->dtype() != port.dtype) {
            gg::damaged("the output \"", port.name, "\" is ", gg::name_of(result->dtype()), ", not ",
                        gg::name_of(port.dtype));
        }
        if (result) {
            result->unshare();
            const auto& [name, tensor] = owned->outputs.emplace_back(gg_outputs::Output{port.name, std::move(*result)});
            owned->views.push_back(tensor.view(name.c_str()));
        }
    }
    return owned;
}

}  // namespace

const char* gg_last_error(void) { return last_error.data(); }

gg_status gg_open(const char* folder, const gg_options* options, gg_session** session) {
    return guarded([&] {
        required(session, "session") = nullptr;
        const gg_options settings = options != nullptr ? *options : gg_options{};
        if (settings.threads < 0 || settings.max_trips < 0) {
            fail(GG_BAD_ARGUMENT, "threads and max_trips cannot be negative");
        }
        auto opened = std::make_unique<gg_session>(&required(folder, "folder"), settings);
        opened->input_ports = describe(opened->server.plan().inputs);
        opened->output_ports = describe(opened->server.plan().outputs);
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
        const gg::Server& server = required(session, "session").server;
        gg::Tensors results = server.answer(feeds_for(server, inputs, count));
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
        const gg::Server& server = required(session, "session").server;
        required(on_piece, "on_piece");
        server.answer_in_pieces(feeds_for(server, inputs, count), [&](gg::Tensors piece) {
            const std::unique_ptr<gg_outputs> outputs = as_outputs(server.plan(), std::move(piece));
            if (on_piece(context, outputs->views.data(), outputs->views.size()) != 0) {
                fail(GG_STOPPED, "the callback stopped the run");
            }
        });
    });
}

gg_status gg_new_state(gg_session* session, gg_state** state) {
    return guarded([&] {
        required(state, "state") = nullptr;
        const gg::Server& server = required(session, "session").server;
        *state = new gg_state{*session, gg::State(server)};
    });
}

gg_status gg_step(gg_state* state, const gg_tensor* inputs, size_t count, int with_carried, gg_outputs** outputs) {
    return guarded([&] {
        required(outputs, "outputs") = nullptr;
        const gg::Plan& plan = required(state, "state").session.server.plan();
        std::unique_ptr<gg_outputs> owned;
        state->state.step(by_position(plan, inputs, count), with_carried != 0,
                          [&](gg::Given results) { owned = as_outputs(plan, std::move(results)); });
        *outputs = owned.release();
    });
}

gg_status gg_truncate(gg_state* state, int64_t length) {
    return guarded([&] { required(state, "state").state.truncate(length); });
}

void gg_free_state(gg_state* state) { delete state; }

// Feeds the damaged files of tests/native/test_fuzz.py to the readers in one process, where the sanitizers watch.
//
//   graphgear-fuzz npy DAMAGED
//   graphgear-fuzz plan DAMAGED BUNDLE REQUEST...    It overwrites the bundle's plan with each file in turn.
//
// It prints a line for each file: its name, and then how far it got.
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <set>

#include "../tool/npy.h"
#include "graphgear.h"

namespace fs = std::filesystem;

// The sanitizer's own operator ends the process where the standard one throws.
void* operator new(size_t bytes) {
    void* memory = std::malloc(bytes);
    if (memory == nullptr) throw std::bad_alloc();
    return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

extern "C" const char* __asan_default_options() {
    return "allocator_may_return_null=1:max_allocation_size_mb=64:alloc_dealloc_mismatch=0:malloc_context_size=8";
}

namespace {

constexpr unsigned seconds_until_a_hang = 60;

using Request = std::vector<Array>;

void require(bool holds, const char* otherwise) {
    if (holds) return;
    std::cerr << otherwise << "\n";
    std::abort();
}

bool succeeded(gg_status status) {
    require(status == GG_OK || *gg_last_error() != '\0', "a failure has no message");
    return status == GG_OK;
}

void require_whole(const Array& array) {
    size_t bytes = element_type(array.dtype).bytes;
    for (int64_t size : array.shape) {
        require(size >= 0, "a size is negative");
        bytes *= size;
    }
    require(bytes == array.data.size(), "a tensor's bytes do not match its shape");
}

int read_tensors(void* /*context*/, const gg_tensor* tensors, size_t count) {
    for (size_t position = 0; position < count; ++position) require_whole(copy_of(tensors[position]));
    return 0;
}

bool read_and_free(gg_status status, gg_outputs* const& outputs) {
    if (!succeeded(status)) return false;
    size_t count = 0;
    const gg_tensor* tensors = gg_tensors(outputs, &count);
    read_tensors(nullptr, tensors, count);
    gg_free_outputs(outputs);
    return true;
}

// A backend that reads all of each input and writes all of each output, as many as it was told of at the load.
struct PortCounts {
    size_t inputs, outputs;
};

const char* load_file(void* /*context*/, const gg_block* block, void** loaded) {
    *loaded = new PortCounts{block->input_count, block->output_count};
    return nullptr;
}

const char* run_file(void* /*context*/, void* loaded, const gg_tensor* inputs, const gg_tensor* outputs) {
    const PortCounts& counts = *static_cast<PortCounts*>(loaded);
    read_tensors(nullptr, inputs, counts.inputs);
    read_tensors(nullptr, outputs, counts.outputs);
    for (size_t output = 0; output < counts.outputs; ++output) {
        std::memset(outputs[output].data, 0x7f, outputs[output].bytes);
    }
    return nullptr;
}

void unload_file(void* /*context*/, void* loaded) { delete static_cast<PortCounts*>(loaded); }

// Serves a request in each way that there is. As a step, it leaves out its empty inputs, which are the carried ones.
bool serve(gg_session* session, gg_state* state, Request& request) {
    size_t count = 0;
    const gg_tensor* ports = gg_input_ports(session, &count);
    std::vector<gg_tensor> inputs;
    std::vector<gg_tensor> step;
    for (size_t position = 0; position < std::min(count, request.size()); ++position) {
        inputs.push_back(view_of(request[position], ports[position].name));
        if (inputs.back().bytes > 0) step.push_back(inputs.back());
    }
    gg_outputs* outputs = nullptr;
    if (state != nullptr) read_and_free(gg_step(state, step.data(), step.size(), 1, &outputs), outputs);
    succeeded(gg_run_in_pieces(session, inputs.data(), inputs.size(), read_tensors, nullptr));
    return read_and_free(gg_run(session, inputs.data(), inputs.size(), &outputs), outputs);
}

std::string try_bundle(const std::string& bundle, std::vector<Request>& requests) {
    const gg_backend backend{nullptr, load_file, run_file, unload_file};
    gg_options options{};
    options.backend = &backend;
    options.threads = 1;
    options.no_optimise = 1;
    options.max_trips = 100;
    gg_session* session = nullptr;
    if (!succeeded(gg_open(bundle.c_str(), &options, &session))) return "refused";
    gg_state* state = nullptr;
    succeeded(gg_new_state(session, &state));
    int served = 0;
    for (Request& request : requests) served += serve(session, state, request) ? 1 : 0;
    if (state != nullptr) {
        succeeded(gg_truncate(state, 1));
        serve(session, state, requests.front());
        gg_free_state(state);
    }
    gg_close(session);
    return "served " + std::to_string(served);
}

std::string try_npy(const fs::path& file) {
    try {
        require_whole(read_npy(file));
        return "read";
    } catch (const std::runtime_error&) {
        return "refused";
    }
}

Request read_request(const fs::path& folder) {
    Request request;
    const auto next = [&] { return folder / (std::to_string(request.size()) + ".npy"); };
    while (fs::exists(next())) request.push_back(read_npy(next()));
    return request;
}

}  // namespace

int main(int count, char** words) {
    const std::vector<std::string> arguments(words + 1, words + count);
    const bool plans = arguments.at(0) == "plan";
    std::vector<Request> requests;
    for (size_t at = 3; at < arguments.size(); ++at) requests.push_back(read_request(arguments[at]));
    const std::set<fs::path> files(fs::directory_iterator(arguments.at(1)), fs::directory_iterator());
    for (const fs::path& file : files) {
        alarm(seconds_until_a_hang);
        std::cout << file.string() << ": " << std::flush;
        if (plans) fs::copy_file(file, arguments.at(2) + "/plan.json", fs::copy_options::overwrite_existing);
        std::cout << (plans ? try_bundle(arguments.at(2), requests) : try_npy(file)) << "\n";
    }
}

// graphgear-run: serves requests from files, times them, and checks the answers. It uses only the public header.
#include <algorithm>
#include <chrono>
#include <filesystem>
#include <iostream>
#include <map>
#include <memory>

#include "arguments.h"
#include "comparison.h"
#include "graphgear.h"
#include "npy.h"
#ifdef GRAPHGEAR_ROCKCHIP
#include "rockchip.h"
#endif

namespace {

namespace fs = std::filesystem;

using Session = std::unique_ptr<gg_session, decltype(&gg_close)>;
using State = std::unique_ptr<gg_state, decltype(&gg_free_state)>;
using Outputs = std::unique_ptr<gg_outputs, decltype(&gg_free_outputs)>;

struct Request {
    std::string folder;
    std::map<std::string, Array> inputs;
};

void check(gg_status status, const std::string& subject) {
    if (status != GG_OK) throw std::runtime_error(subject + ": " + gg_last_error());
}

std::string file_name(size_t position) { return std::to_string(position) + ".npy"; }

fs::path answer_folder(const std::string& root, size_t request) { return fs::path(root) / std::to_string(request); }

void refuse_overwriting(const Arguments& arguments) {
    if (arguments.output.empty()) return;
    std::vector<std::string> read = arguments.requests;
    for (size_t request = 0; request < arguments.requests.size() && !arguments.recorded.empty(); ++request) {
        read.push_back(answer_folder(arguments.recorded, request));
    }
    for (size_t request = 0; request < arguments.requests.size(); ++request) {
        fs::path written = answer_folder(arguments.output, request);
        if (!fs::exists(written)) continue;
        for (const std::string& folder : read) {
            if (fs::exists(folder) && fs::equivalent(folder, written)) {
                throw std::runtime_error("-o would overwrite " + folder +
                                         ", which this run reads. Name another folder");
            }
        }
    }
}

Session open_session(const Arguments& arguments) {
    gg_options options{};
    if (!arguments.onnxruntime.empty()) options.onnxruntime_library = arguments.onnxruntime.c_str();
    if (!arguments.qnn.empty()) options.qnn_library = arguments.qnn.c_str();
    options.threads = arguments.threads;
    options.no_optimise = arguments.no_optimise ? 1 : 0;
#ifdef GRAPHGEAR_ROCKCHIP
    options.backend = gg_rockchip_backend();
#endif
    gg_session* session = nullptr;
    check(gg_open(arguments.folder.c_str(), &options, &session), arguments.folder);
    return {session, gg_close};
}

// It is null unless the requests are steps.
State new_state(gg_session* session, const Arguments& arguments) {
    gg_state* state = nullptr;
    if (arguments.state) check(gg_new_state(session, &state), "--state");
    return {state, gg_free_state};
}

Request read_request(const gg_session* session, const std::string& folder) {
    if (!fs::is_directory(folder)) throw std::runtime_error("the request " + folder + " is not a folder of N.npy");
    size_t count = 0;
    const gg_tensor* ports = gg_input_ports(session, &count);
    std::map<std::string, std::string> names;
    std::string choices;
    for (size_t position = 0; position < count; ++position) {
        names[file_name(position)] = ports[position].name;
        choices += "\n  " + file_name(position) + ": " + ports[position].name;
    }
    Request request{folder, {}};
    for (const fs::path& path : fs::directory_iterator(folder)) {
        // Copying from macOS leaves hidden files such as ._0.npy.
        if (path.extension() != ".npy" || path.filename().string()[0] == '.') continue;
        // To pass over a misnamed file would quietly give its input the default.
        auto name = names.find(path.filename());
        if (name == names.end()) throw std::runtime_error(path.string() + " is none of the inputs:" + choices);
        request.inputs[name->second] = read_npy(path);
    }
    return request;
}

Outputs serve(gg_session* session, gg_state* state, Request& request, bool with_carried) {
    std::vector<gg_tensor> inputs;
    inputs.reserve(request.inputs.size());
    for (auto& [name, array] : request.inputs) inputs.push_back(view_of(array, name.c_str()));
    gg_outputs* outputs = nullptr;
    if (state != nullptr) {
        check(gg_step(state, inputs.data(), inputs.size(), with_carried ? 1 : 0, &outputs), request.folder);
    } else {
        check(gg_run(session, inputs.data(), inputs.size(), &outputs), request.folder);
    }
    return {outputs, gg_free_outputs};
}

// Returns how many outputs differ from the recorded ones.
size_t answer_requests(gg_session* session, const Arguments& arguments) {
    size_t differing = 0;
    State state = new_state(session, arguments);
    for (size_t number = 0; number < arguments.requests.size(); ++number) {
        Request request = read_request(session, arguments.requests[number]);
        Outputs outputs = serve(session, state.get(), request, true);
        size_t count = 0;
        const gg_tensor* tensors = gg_tensors(outputs.get(), &count);
        for (size_t position = 0; position < count; ++position) {
            Array answer = copy_of(tensors[position]);
            if (!arguments.output.empty()) {
                fs::create_directories(answer_folder(arguments.output, number));
                write_npy(answer_folder(arguments.output, number) / file_name(position), answer);
            }
            if (!arguments.recorded.empty()) {
                Array recorded = read_npy(answer_folder(arguments.recorded, number) / file_name(position));
                Comparison comparison = compare(answer, recorded, arguments.tolerance);
                std::cout << (comparison.agrees ? "ok       " : "DIFFERS  ") << request.folder << ", "
                          << tensors[position].name << ": " << comparison.finding << "\n";
                if (!comparison.agrees) ++differing;
            }
        }
    }
    return differing;
}

// A step is timed as an application would take it, without a copy of what is carried.
void time_requests(gg_session* session, const Arguments& arguments) {
    using Clock = std::chrono::steady_clock;
    std::vector<Request> requests;
    requests.reserve(arguments.requests.size());
    for (const std::string& folder : arguments.requests) requests.push_back(read_request(session, folder));
    std::vector<std::vector<double>> milliseconds(requests.size());
    for (int round = 0; round < arguments.rounds; ++round) {
        State state = new_state(session, arguments);
        for (size_t number = 0; number < requests.size(); ++number) {
            Clock::time_point start = Clock::now();
            serve(session, state.get(), requests[number], false);
            milliseconds[number].push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
        }
    }
    for (size_t number = 0; number < requests.size(); ++number) {
        std::vector<double>& times = milliseconds[number];
        std::sort(times.begin(), times.end());
        std::cout << requests[number].folder << ": median " << times[times.size() / 2] << " ms, best " << times.front()
                  << " ms, worst " << times.back() << " ms\n";
    }
}

int run(const Arguments& arguments) {
    if (arguments.help) {
        std::cout << usage;
        return 0;
    }
    refuse_overwriting(arguments);
    Session session = open_session(arguments);
    size_t differing = answer_requests(session.get(), arguments);
    if (arguments.rounds > 0) time_requests(session.get(), arguments);
    if (!arguments.recorded.empty()) {
        std::cout << (differing == 0 ? "PASSED: no" : "FAILED: " + std::to_string(differing))
                  << (differing > 1 ? " outputs differ" : " output differs") << " from " << arguments.recorded
                  << " at a tolerance of " << arguments.tolerance << "\n";
    }
    return differing == 0 ? 0 : 1;
}

}  // namespace

int main(int count, char** words) {
    try {
        return run(parse_arguments({words + 1, words + count}));
    } catch (const std::exception& error) {
        std::cerr << "error: " << error.what() << "\n";
        return 2;
    }
}

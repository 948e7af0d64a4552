// Times a request through the library, in turns with a bare onnxruntime run of the one block that serves it.
//
//   graphgear-bench ONNXRUNTIME BUNDLE BLOCK FEEDS ROUNDS RUNS
//
// FEEDS has request/NAME.npy for the model, and block/NAME.npy for the block. It prints each one's seconds for RUNS
// runs, in the best round.
#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <map>

#include "../tool/npy.h"
#include "graphgear.h"

namespace {

using Feeds = std::map<std::string, Array>;

Feeds read_feeds(const std::string& folder) {
    Feeds feeds;
    for (const std::filesystem::path& path : std::filesystem::directory_iterator(folder)) {
        feeds[path.stem()] = read_npy(path);
    }
    return feeds;
}

// Its inputs are wrapped beforehand, so that wrapping counts as the library's own time. It lasts as long as the
// process.
class BareBlock {
public:
    BareBlock(const std::string& library, const std::string& block, Feeds& feeds) {
        void* handle = dlopen(library.c_str(), RTLD_NOW);
        if (handle == nullptr) throw std::runtime_error(dlerror());
        api = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(handle, "OrtGetApiBase"))()->GetApi(ORT_API_VERSION);
        OrtEnv* env = nullptr;
        OrtSessionOptions* options = nullptr;
        OrtMemoryInfo* memory = nullptr;
        OrtAllocator* allocator = nullptr;
        check(api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "bare", &env));
        check(api->CreateSessionOptions(&options));
        check(api->SetIntraOpNumThreads(options, 1));
        check(api->CreateSession(env, block.c_str(), options, &session));
        check(api->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &memory));
        check(api->GetAllocatorWithDefaultOptions(&allocator));
        check(api->SessionGetOutputName(session, 0, allocator, &output_name));
        for (auto& [name, array] : feeds) {
            names.push_back(name.c_str());
            check(api->CreateTensorWithDataAsOrtValue(
                memory, array.data.data(), array.data.size(), array.shape.data(), array.shape.size(),
                static_cast<ONNXTensorElementDataType>(array.dtype), &inputs.emplace_back()));
        }
    }

    void run() const {
        OrtValue* output = nullptr;
        check(api->Run(session, nullptr, names.data(), inputs.data(), inputs.size(), &output_name, 1, &output));
        api->ReleaseValue(output);
    }

private:
    void check(const OrtStatus* status) const {
        if (status != nullptr) throw std::runtime_error(api->GetErrorMessage(status));
    }

    const OrtApi* api = nullptr;
    OrtSession* session = nullptr;
    std::vector<const char*> names;
    std::vector<OrtValue*> inputs;
    char* output_name = nullptr;
};

void check(gg_status status) {
    if (status != GG_OK) throw std::runtime_error(gg_last_error());
}

template <typename Work>
double seconds(const Work& work, int runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int run = 0; run < runs; ++run) work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace

int main(int count, char** words) {
    const std::vector<std::string> arguments(words + 1, words + count);
    gg_options options{};
    options.onnxruntime_library = arguments.at(0).c_str();
    options.threads = 1;
    gg_session* session = nullptr;
    check(gg_open(arguments.at(1).c_str(), &options, &session));

    Feeds request = read_feeds(arguments.at(3) + "/request");
    std::vector<gg_tensor> inputs;
    for (auto& [name, array] : request) inputs.push_back(view_of(array, name.c_str()));
    const auto serve = [&] {
        gg_outputs* outputs = nullptr;
        check(gg_run(session, inputs.data(), inputs.size(), &outputs));
        gg_free_outputs(outputs);
    };
    Feeds padded = read_feeds(arguments.at(3) + "/block");
    const BareBlock block(arguments.at(0), arguments.at(2), padded);

    const int runs = std::stoi(arguments.at(5));
    double whole = INFINITY;
    double bare = INFINITY;
    for (int round = std::stoi(arguments.at(4)); round > 0; --round) {
        whole = std::min(whole, seconds(serve, runs));
        bare = std::min(bare, seconds([&] { block.run(); }, runs));
    }
    std::cout << whole << " " << bare << "\n";
    gg_close(session);
}

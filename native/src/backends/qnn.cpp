// Running a build for Qualcomm: on the HTP, or on its emulator where there is none.
#include <deque>

#include "onnxruntime.h"

namespace gg {
namespace {

constexpr const char* provider_name = "QNNExecutionProvider";

// The provider's registration and its table of shared graphs belong to the process.
std::mutex provider_mutex;

List<Ort::ConstEpDevice> provider_devices(bool only_npus) {
    List<Ort::ConstEpDevice> devices;
    for (const Ort::ConstEpDevice& device : load_onnxruntime(nullptr).GetEpDevices()) {
        const bool suits = !only_npus || device.Device().Type() == OrtHardwareDeviceType_NPU;
        if (suits && std::string_view(device.EpName()) == provider_name) devices.push_back(device);
    }
    return devices;
}

// The provider's NPUs, or else its emulator.
List<Ort::ConstEpDevice> load_provider(const std::filesystem::path& library) {
    Ort::Env& environment = load_onnxruntime(nullptr);
    try {
        if (provider_devices(false).empty()) environment.RegisterExecutionProviderLibrary(provider_name, library);
    } catch (const Ort::Exception& error) {
        throw Error(GG_UNSUPPORTED,
                    text("Qualcomm's provider does not load. Name libonnxruntime_providers_qnn.so in qnn_library: ",
                         error.what()));
    }
    require(!provider_devices(false).empty(), GG_UNSUPPORTED, library,
            " offers no device of Qualcomm's on this machine");
    return provider_devices(!provider_devices(true).empty());
}

Ort::SessionOptions qnn_options(const gg_options& given, bool shared_binary) {
    std::filesystem::path library = given.qnn_library != nullptr ? given.qnn_library : GRAPHGEAR_QNN_LIBRARY;
    // onnxruntime would look for a relative path beside its own library.
    if (library.has_parent_path()) library = std::filesystem::absolute(library);
    const List<Ort::ConstEpDevice> devices = load_provider(library);
    require(!shared_binary || !provider_devices(true).empty(), GG_UNSUPPORTED,  // Trying would crash the process.
            "this machine has no Qualcomm NPU, and the emulator cannot load a binary whose blocks share weights. ",
            "To run on the emulator, build with --separate.");
    std::unordered_map<std::string, std::string> settings;
    for (const char* const* pair = given.qnn_options; pair != nullptr && pair[0] != nullptr; pair += 2) {
        require(pair[1] != nullptr, GG_BAD_ARGUMENT, "qnn_options has no value for ", pair[0]);
        settings[pair[0]] = pair[1];
    }
    // The provider takes a type or a path, and not both.
    if (settings.count("backend_type") == 0) settings.emplace("backend_path", library.replace_filename("libQnnHtp.so"));
    Ort::SessionOptions options = quiet_options(1);  // More threads would have nothing to do.
    options.AddConfigEntry("ep.share_ep_contexts", shared_binary ? "1" : "0");
    options.AppendExecutionProvider_V2(load_onnxruntime(nullptr), devices, settings);
    return options;
}

// No CPU kernel runs a node that points into a binary. So if the HTP cannot be used, a block fails to load.
class Qnn : public Backend {
public:
    Qnn(const CompiledFiles& files, const gg_options& options)
        : blocks_(files.plan().blocks), options_(qnn_options(options, files.plan().shared_binary)) {
        for (const Block& block : blocks_) models_.emplace_back(files, block.file, options_);
    }

    // The first model owns the context in which the graphs of a shared binary live, so they are freed from the last.
    ~Qnn() override {
        while (!models_.empty()) models_.pop_back();
    }

    // The first model reads a shared binary whole, and leaves its other graphs in a table of the process. They die with
    // that model, so none may be left there for another session to find.
    void load_all() {
        for (size_t block = 0; block < blocks_.size(); ++block) {
            if (!blocks_[block].host) models_[block].session();
        }
    }

    Tensors run(size_t block, const Tensors& inputs) override {
        return run_session(models_.at(block).session(), blocks_[block].inputs, inputs, blocks_[block].outputs);
    }

private:
    const List<Block>& blocks_;
    Ort::SessionOptions options_;
    std::deque<Model> models_;
};

}  // namespace

std::unique_ptr<Backend> qnn_backend(const CompiledFiles& files, const gg_options& options) {
    const std::lock_guard lock(provider_mutex);
    auto backend = std::make_unique<Qnn>(files, options);
    if (files.plan().shared_binary) backend->load_all();
    return backend;
}

}  // namespace gg

// Running a build for Qualcomm: on the HTP, or on its emulator where there is none.
#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>

#include "../errors.h"
#include "backend.h"
#include "onnxruntime.h"

namespace gg {
namespace {

constexpr const char* provider_name = "QNNExecutionProvider";
constexpr uint32_t first_version_with_plug_ins = 23;

using Devices = std::vector<const OrtEpDevice*>;

// The provider's registration and its table of shared graphs belong to the process.
std::mutex loading;

Devices registered_devices(const Onnxruntime& ort) {
    const OrtEpDevice* const* all = nullptr;
    size_t count = 0;
    ort.check(ort.api().GetEpDevices(ort.env(), &all, &count));
    Devices devices;
    std::copy_if(all, all + count, std::back_inserter(devices), [&ort](const OrtEpDevice* device) {
        return std::strcmp(ort.api().EpDevice_EpName(device), provider_name) == 0;
    });
    return devices;
}

Devices provider_devices(const Onnxruntime& ort, const std::filesystem::path& library) {
    if (!ort.has_api(first_version_with_plug_ins)) {
        fail(GG_UNSUPPORTED, "a build for Qualcomm needs onnxruntime 1.", first_version_with_plug_ins, " or later");
    }
    const std::lock_guard lock(loading);
    if (registered_devices(ort).empty()) {
        ort.check(ort.api().RegisterExecutionProviderLibrary(ort.env(), provider_name, library.c_str()), GG_UNSUPPORTED,
                  "Qualcomm's provider does not load. Name libonnxruntime_providers_qnn.so in qnn_library");
    }
    Devices devices = registered_devices(ort);
    if (devices.empty()) {
        fail(GG_UNSUPPORTED, library.string(), " offers no device of Qualcomm's on this machine");
    }
    return devices;
}

Devices npus_among(const Onnxruntime& ort, const Devices& devices) {
    Devices npus;
    std::copy_if(devices.begin(), devices.end(), std::back_inserter(npus), [&ort](const OrtEpDevice* device) {
        return ort.api().HardwareDevice_Type(ort.api().EpDevice_Device(device)) == OrtHardwareDeviceType_NPU;
    });
    return npus;
}

// onnxruntime would look for a relative path beside its own library.
std::filesystem::path provider_library(const gg_options& options) {
    const std::filesystem::path named = options.qnn_library != nullptr ? options.qnn_library : GRAPHGEAR_QNN_LIBRARY;
    return named.has_parent_path() ? std::filesystem::absolute(named) : named;
}

std::map<std::string, std::string> provider_options(const gg_options& options) {
    std::map<std::string, std::string> settings;
    for (const char* const* pair = options.qnn_options; pair != nullptr && pair[0] != nullptr; pair += 2) {
        if (pair[1] == nullptr) {
            fail(GG_BAD_ARGUMENT, "qnn_options has no value for ", pair[0]);
        }
        settings[pair[0]] = pair[1];
    }
    if (settings.count("backend_type") == 0) {  // The provider takes that or a path, and not both.
        settings.emplace("backend_path", provider_library(options).replace_filename("libQnnHtp.so").string());
    }
    return settings;
}

Owned<OrtSessionOptions> session_options(const Onnxruntime& ort, const gg_options& options, bool shared_binary) {
    std::vector<const char*> keys;
    std::vector<const char*> values;
    const auto settings = provider_options(options);
    for (const auto& [key, value] : settings) {
        keys.push_back(key.c_str());
        values.push_back(value.c_str());
    }
    const Devices devices = provider_devices(ort, provider_library(options));
    const Devices npus = npus_among(ort, devices);
    if (shared_binary && npus.empty()) {  // Trying would crash the process.
        fail(GG_UNSUPPORTED,
             "this machine has no Qualcomm NPU, and the emulator cannot load a binary whose blocks share weights. "
             "To run on the emulator, build with --separate.");
    }
    const Devices& chosen = npus.empty() ? devices : npus;
    const OrtApi& api = ort.api();
    Owned<OrtSessionOptions> made = ort.session_options();
    ort.check(api.SetIntraOpNumThreads(made.get(), 1));  // Or each block would keep threads that have nothing to do.
    ort.check(api.AddSessionConfigEntry(made.get(), "ep.share_ep_contexts", shared_binary ? "1" : "0"));
    ort.check(api.SessionOptionsAppendExecutionProvider_V2(made.get(), ort.env(), chosen.data(), chosen.size(),
                                                           keys.data(), values.data(), keys.size()),
              GG_BAD_ARGUMENT, "Qualcomm's provider refuses its options");
    return made;
}

OnnxModel::Names names_of(const std::vector<BlockPort>& ports) {
    OnnxModel::Names names;
    for (const BlockPort& port : ports) {
        names.push_back(port.name.c_str());
    }
    return names;
}

// The first model owns the context in which the graphs of a shared binary live, so they are freed from the last.
class Models {
public:
    explicit Models(size_t blocks) : models_(blocks) {}
    Models(const Models&) = delete;
    Models& operator=(const Models&) = delete;
    ~Models() {
        while (!models_.empty()) {
            models_.pop_back();
        }
    }

    std::unique_ptr<OnnxModel>& operator[](size_t block) { return models_.at(block); }

private:
    std::vector<std::unique_ptr<OnnxModel>> models_;
};

// No CPU kernel runs a node that points into a binary. So if the HTP cannot be used, a block fails to load.
class Qnn : public Backend {
public:
    Qnn(const CompiledFiles& files, const gg_options& options)
        : files_(files),
          ort_(Onnxruntime::load(options.onnxruntime_library)),
          options_(session_options(ort_, options, files.plan().shared_binary)),
          models_(files.plan().blocks.size()) {
        if (files.plan().shared_binary) {
            load_all();
        }
    }

    Tensors run(size_t block, const Tensors& inputs) override {
        const Block& entry = files_.plan().blocks.at(block);
        return model(block).run(names_of(entry.inputs), inputs, names_of(entry.outputs));
    }

private:
    // The first model reads the whole binary, and leaves its other graphs in a table of the process. They die with
    // that model, so none may be left there for another session to find.
    void load_all() {
        const std::lock_guard lock(loading);
        for (size_t block = 0; block < files_.plan().blocks.size(); ++block) {
            if (!files_.plan().blocks[block].host) {
                model(block);
            }
        }
    }

    const OnnxModel& model(size_t block) {
        const std::lock_guard lock(mutex_);
        if (!models_[block]) {
            const std::string path = files_.path_of(files_.plan().blocks[block].file);
            auto loaded = std::make_unique<OnnxModel>(ort_, path, options_.get());
            for (const auto& [name, checksum] :
                 files_.plan().checksums) {  // The plan does not say which binary it read.
                files_.require_unchanged(name);
            }
            models_[block] = std::move(loaded);
        }
        return *models_[block];
    }

    const CompiledFiles& files_;
    const Onnxruntime& ort_;
    Owned<OrtSessionOptions> options_;
    std::mutex mutex_;
    Models models_;
};

}  // namespace

std::unique_ptr<Backend> qnn_backend(const CompiledFiles& files, const gg_options& options) {
    return std::make_unique<Qnn>(files, options);
}

}  // namespace gg

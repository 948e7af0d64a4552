#include "onnxruntime.h"

#include <dlfcn.h>

namespace gg {
namespace {

Ort::Value as_ort_value(const Tensor& tensor) {
    static const OrtMemoryInfo* const cpu = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault).release();
    return Ort::Value::CreateTensor(cpu, tensor.data(), tensor.bytes(), tensor.shape().data(), tensor.shape().size(),
                                    static_cast<ONNXTensorElementDataType>(tensor.dtype()));
}

Tensor adopt(Ort::Value value) {
    require(value != nullptr && value.IsTensor(), GG_UNSUPPORTED, "a block gives something that is no tensor");
    const Ort::TensorTypeAndShapeInfo type = value.GetTensorTypeAndShapeInfo();
    const std::optional<gg_dtype> dtype = dtype_numbered(type.GetElementType());
    require(dtype.has_value(), GG_UNSUPPORTED, "a block gives a tensor whose type has no C form");
    const std::vector<int64_t> sizes = type.GetShape();
    const Shape shape(sizes.begin(), sizes.end());
    const auto owner = std::make_shared<Ort::Value>(std::move(value));
    return {dtype.value(), shape, owner->GetTensorRawData(), bytes_of(dtype.value(), shape), owner};
}

}  // namespace

Ort::Env& load_onnxruntime(const char* library) {
    static std::mutex mutex;
    static void* loaded = nullptr;
    static Ort::Env* environment = nullptr;  // It is never freed, as a session may be closed while the process ends.
    const std::lock_guard lock(mutex);
    if (environment != nullptr) {
        require(library == nullptr || dlopen(library, RTLD_NOW | RTLD_NOLOAD) == loaded, GG_BAD_ARGUMENT,
                "an earlier session has loaded another onnxruntime. Name the same one for all sessions of a process.");
        return *environment;
    }
    // Newer versions report usage over the network from the moment that they start, and only this stops them.
    setenv("ORT_DISABLE_TELEMETRY", "1", 0);
    loaded = dlopen(library != nullptr ? library : GRAPHGEAR_ONNXRUNTIME_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    void* entry = loaded != nullptr ? dlsym(loaded, "OrtGetApiBase") : nullptr;
    const char* cause = dlerror();
    require(entry != nullptr, GG_BAD_ARGUMENT, "onnxruntime cannot be loaded: ", cause != nullptr ? cause : "",
            ". Give the path of its library as onnxruntime_library.");
    const OrtApiBase* base = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
    const OrtApi* api = base->GetApi(ORT_API_VERSION);
    require(api != nullptr, GG_UNSUPPORTED, "this is onnxruntime ", base->GetVersionString(), ". Use 1.",
            ORT_API_VERSION, " or later.");
    Ort::InitApi(api);
    environment = new Ort::Env(ORT_LOGGING_LEVEL_ERROR, "graphgear");
    return *environment;
}

Ort::SessionOptions quiet_options(int threads) {
    Ort::SessionOptions options;
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_ERROR).SetIntraOpNumThreads(threads);
    return options;
}

Tensors run_session(Ort::Session& session, const List<std::string>& input_names, const Tensors& inputs,
                    const List<std::string>& output_names) {
    require_intact(input_names.size() == inputs.size(), "a step does not match its block");
    const auto c_text = [](const std::string& name) { return name.c_str(); };
    std::vector<Ort::Value> values =
        session.Run(Ort::RunOptions(nullptr), input_names.map(c_text).data(), inputs.map(as_ort_value).data(),
                    inputs.size(), output_names.map(c_text).data(), output_names.size());
    Tensors outputs;
    for (Ort::Value& value : values) {
        Tensor& output = outputs.emplace_back(adopt(std::move(value)));
        // onnxruntime gives an input back where a model passes it on, and that memory is not its own.
        if (inputs.any([&](const Tensor& input) { return input.data() == output.data(); })) output = output.copy();
    }
    return outputs;
}

Ort::Session& Model::session() {
    const std::lock_guard lock(loading_);
    if (session_) return *session_;
    try {
        files_.require_unchanged(name_);
        Ort::Session loaded(load_onnxruntime(nullptr), files_.path_of(name_).c_str(), options_);
        files_.require_unchanged(name_);
        return session_.emplace(std::move(loaded));
    } catch (const Ort::Exception& error) {
        throw Error(GG_BAD_BUNDLE, text("onnxruntime cannot load ", files_.path_of(name_), ": ", error.what()));
    }
}

}  // namespace gg

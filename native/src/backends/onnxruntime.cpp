#include "onnxruntime.h"

#include <dlfcn.h>

#include <cstdlib>
#include <functional>
#include <map>
#include <mutex>

#include "../errors.h"

namespace gg {
namespace {

constexpr uint32_t oldest_api = 17;

// onnxruntime gives an input back where a model passes it on, and that memory is not its own.
bool lies_in(const Tensor& output, const Tensor& input) {
    const std::less<const std::byte*> is_before;
    return !is_before(output.data(), input.data()) && is_before(output.data(), input.data() + input.bytes());
}

}  // namespace

const Onnxruntime& Onnxruntime::load(const char* library) {
    // They are never freed, as a session may be closed while the process ends.
    static auto& loaded = *new std::map<std::string, Onnxruntime>;
    static auto& mutex = *new std::mutex;
    const std::string name = library != nullptr ? library : GRAPHGEAR_ONNXRUNTIME_LIBRARY;
    const std::lock_guard lock(mutex);
    if (loaded.count(name) == 0) {
        loaded.emplace(name, Onnxruntime(name));
    }
    return loaded.at(name);
}

Onnxruntime::Onnxruntime(const std::string& library) {
    // Newer versions report usage over the network from the moment that they start, and only this stops them.
    setenv("ORT_DISABLE_TELEMETRY", "1", 0);
    void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = handle != nullptr ? dlsym(handle, "OrtGetApiBase") : nullptr;
    if (entry == nullptr) {
        const char* cause = dlerror();
        fail(GG_BAD_ARGUMENT, "onnxruntime cannot be loaded: ", cause != nullptr ? cause : library.c_str(),
             ". Give the path of its library as onnxruntime_library.");
    }
    base_ = reinterpret_cast<decltype(&OrtGetApiBase)>(entry)();
    api_ = base_->GetApi(oldest_api);
    if (api_ == nullptr) {
        fail(GG_UNSUPPORTED, library, " is onnxruntime ", base_->GetVersionString(), ". Use 1.", oldest_api,
             " or later.");
    }
    check(api_->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "graphgear", &env_));
    check(api_->CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &cpu_memory_));
}

void Onnxruntime::check(OrtStatus* result, gg_status status, std::string_view context) const {
    if (result != nullptr) {
        const Owned<OrtStatus> owned(result, api_->ReleaseStatus);
        fail(status, context, ": ", api_->GetErrorMessage(result));
    }
}

Owned<OrtSessionOptions> Onnxruntime::session_options() const {
    OrtSessionOptions* made = nullptr;
    check(api_->CreateSessionOptions(&made));
    Owned<OrtSessionOptions> options(made, api_->ReleaseSessionOptions);
    check(api_->SetSessionLogSeverityLevel(made, ORT_LOGGING_LEVEL_ERROR));
    return options;
}

OnnxModel::OnnxModel(const Onnxruntime& ort, const std::string& path, const OrtSessionOptions* options)
    : ort_(ort), session_(nullptr, ort.api().ReleaseSession) {
    OrtSession* made = nullptr;
    ort.check(ort.api().CreateSession(ort.env(), path.c_str(), options, &made), GG_BAD_BUNDLE,
              "onnxruntime cannot load " + path);
    session_.reset(made);
}

OnnxModel::OnnxModel(const Onnxruntime& ort, const void* bytes, size_t count, const OrtSessionOptions* options)
    : ort_(ort), session_(nullptr, ort.api().ReleaseSession) {
    OrtSession* made = nullptr;
    ort.check(ort.api().CreateSessionFromArray(ort.env(), bytes, count, options, &made));
    session_.reset(made);
}

Tensors OnnxModel::run(const Names& input_names, const Tensors& inputs, const Names& output_names) const {
    const OrtApi& api = ort_.api();
    if (input_names.size() != inputs.size()) {
        fail(GG_RUN_FAILED, "a block is given ", inputs.size(), " inputs, and takes ", input_names.size());
    }
    // The inputs, and then the outputs.
    std::vector<OrtValue*> values(inputs.size() + output_names.size());
    std::vector<Owned<OrtValue>> owned;
    owned.reserve(values.size());
    for (const Tensor& input : inputs) {
        OrtValue*& value = values[owned.size()];
        ort_.check(api.CreateTensorWithDataAsOrtValue(ort_.cpu_memory(), input.data(), input.bytes(),
                                                      input.shape().data(), input.rank(),
                                                      static_cast<ONNXTensorElementDataType>(input.dtype()), &value));
        owned.emplace_back(value, api.ReleaseValue);
    }
    OrtStatus* result = api.Run(session_.get(), nullptr, input_names.data(), values.data(), inputs.size(),
                                output_names.data(), output_names.size(), values.data() + inputs.size());
    while (owned.size() < values.size()) {
        owned.emplace_back(values[owned.size()], api.ReleaseValue);
    }
    ort_.check(result, GG_RUN_FAILED, "the run failed");

    Tensors outputs;
    outputs.reserve(output_names.size());
    for (size_t position = inputs.size(); position < owned.size(); ++position) {
        Tensor& output = outputs.emplace_back(adopt(std::move(owned[position])));
        for (const Tensors* others : {&inputs, static_cast<const Tensors*>(&outputs)}) {
            for (const Tensor& other : *others) {
                if (&other != &output && lies_in(output, other)) {
                    output = output.copy();
                }
            }
        }
    }
    return outputs;
}

Tensor OnnxModel::adopt(Owned<OrtValue> value) const {
    const OrtApi& api = ort_.api();
    int is_tensor = 0;
    if (value != nullptr) {
        ort_.check(api.IsTensor(value.get(), &is_tensor));
    }
    if (is_tensor == 0) {
        fail(GG_UNSUPPORTED, "a block gives something that is no tensor");
    }
    OrtTensorTypeAndShapeInfo* made = nullptr;
    ort_.check(api.GetTensorTypeAndShape(value.get(), &made));
    const Owned<OrtTensorTypeAndShapeInfo> type(made, api.ReleaseTensorTypeAndShapeInfo);
    ONNXTensorElementDataType element = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    size_t rank = 0;
    ort_.check(api.GetTensorElementType(made, &element));
    ort_.check(api.GetDimensionsCount(made, &rank));
    const std::optional<gg_dtype> dtype = dtype_numbered(element);
    if (!dtype) {
        fail(GG_UNSUPPORTED, "a block gives a tensor whose type has no C form");
    }
    Shape shape(rank);
    void* data = nullptr;
    ort_.check(api.GetDimensions(made, shape.data(), rank));
    ort_.check(api.GetTensorMutableData(value.get(), &data));
    const size_t bytes = bytes_of(*dtype, shape);
    if (bytes == 0) {
        return {*dtype, std::move(shape)};
    }
    return {*dtype, std::move(shape), data, bytes, std::move(value)};
}

}  // namespace gg

// onnxruntime's C API. Its library is loaded at run time, so that nothing has to be linked.
#pragma once

#include <onnxruntime_c_api.h>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "../tensor.h"

namespace gg {

// One of onnxruntime's objects, with the function that releases it.
template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

class Onnxruntime {
public:
    // Null stands for the default library. Each is loaded once, and stays until the process ends.
    static const Onnxruntime& load(const char* library);

    // It has what version 1.17 has. Ask `has_api` before using anything newer.
    const OrtApi& api() const { return *api_; }
    bool has_api(uint32_t minor_version) const { return base_->GetApi(minor_version) != nullptr; }
    OrtEnv* env() const { return env_; }
    const OrtMemoryInfo* cpu_memory() const { return cpu_memory_; }

    // Unless `result` is null, it throws `status`, with `context` before onnxruntime's message.
    void check(OrtStatus* result, gg_status status = GG_RUN_FAILED, std::string_view context = "onnxruntime") const;
    // They log only errors.
    Owned<OrtSessionOptions> session_options() const;

private:
    explicit Onnxruntime(const std::string& library);

    const OrtApiBase* base_ = nullptr;
    const OrtApi* api_ = nullptr;
    OrtEnv* env_ = nullptr;
    OrtMemoryInfo* cpu_memory_ = nullptr;
};

// A loaded model. It may be run from several threads at once.
class OnnxModel {
public:
    using Names = std::vector<const char*>;

    OnnxModel(const Onnxruntime& ort, const std::string& path, const OrtSessionOptions* options);
    OnnxModel(const Onnxruntime& ort, const void* bytes, size_t count, const OrtSessionOptions* options);

    // The outputs own their memory.
    Tensors run(const Names& input_names, const Tensors& inputs, const Names& output_names) const;

private:
    Tensor adopt(Owned<OrtValue> value) const;

    const Onnxruntime& ort_;
    Owned<OrtSession> session_;
};

}  // namespace gg

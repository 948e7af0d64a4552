// onnxruntime, through the header that wraps its C API. Its library is loaded at run time, so nothing has to be linked.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <mutex>

#include "backend.h"

namespace gg {

// Nothing in `Ort` may be used before this. The library stays until the process ends. Null stands for the default.
Ort::Env& load_onnxruntime(const char* library);
Ort::SessionOptions quiet_options(int threads);

Tensors run_session(Ort::Session& session, const List<std::string>& input_names, const Tensors& inputs,
                    const List<std::string>& output_names);

// One of a bundle's files, which is loaded when it is first needed.
class Model {
public:
    Model(const CompiledFiles& files, const std::string& name, const Ort::SessionOptions& options)
        : files_(files), name_(name), options_(options) {}

    Ort::Session& session();

private:
    const CompiledFiles& files_;
    const std::string& name_;
    const Ort::SessionOptions& options_;
    std::mutex loading_;
    std::optional<Ort::Session> session_;
};

}  // namespace gg

// Runs the one-file output of pooling.onnxtxt with onnxruntime alone. The file picks its own gear.
#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <vector>

int main() {
    Ort::Env env;
    Ort::Session session(env, ORT_TSTR("pooling.onnx"), Ort::SessionOptions());

    std::vector<int64_t> tokens{1, 2, 3, 4, 5}, mask(5, 1), shape{1, 5};
    auto memory = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
    Ort::Value inputs[] = {
        Ort::Value::CreateTensor(memory, tokens.data(), tokens.size(), shape.data(), shape.size()),
        Ort::Value::CreateTensor(memory, mask.data(), mask.size(), shape.data(), shape.size()),
    };
    const char* input_names[] = {"tokens", "mask"};
    const char* output_names[] = {"embedding"};

    auto outputs = session.Run(Ort::RunOptions(), input_names, inputs, 2, output_names, 1);
    std::cout << "The embedding starts with " << outputs[0].GetTensorData<float>()[0] << "\n";
}

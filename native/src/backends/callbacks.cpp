// Running a vendor's files through the application's callbacks, with the ports as the vendor's runtime has them.
#include <cmath>
#include <mutex>

#include "backend.h"

namespace gg {
namespace {

size_t position_of(const FilePort& port, const List<std::string>& names) {
    return std::find(names.begin(), names.end(), port.name) - names.begin();
}

Tensor to_file_port(const Tensor& tensor, const FilePort& port) {
    const auto dequantised = [&](double integer) { return (integer - port.zero_point) * *port.scale; };
    Tensor result = port.scale ? tensor_of(port.dtype, port.shape, elements<double>(tensor).map(dequantised))
                               : cast(tensor, port.dtype).reshaped(port.shape);
    return port.layout.empty() ? result : transposed(result, port.shape[3], port.shape[1] * port.shape[2]);
}

Tensor from_file_port(Tensor tensor, const FilePort& port, const Type& type) {
    const auto quantised = [&](double real) { return std::nearbyint(real / *port.scale) + port.zero_point; };
    if (!port.layout.empty()) tensor = transposed(tensor, port.shape[1] * port.shape[2], port.shape[3]);
    return port.scale ? tensor_of(type.dtype, type.shape, elements<double>(tensor).map(quantised))
                      : cast(tensor, type.dtype).reshaped(type.shape);
}

gg_tensor without_data(const FilePort& port) {
    const size_t bytes = bytes_of(port.dtype, port.shape);
    return {port.name.c_str(), port.dtype, port.shape.size(), port.shape.data(), nullptr, bytes};
}

List<gg_tensor> with_data(const List<FilePort>& ports, const Tensors& tensors) {
    List<gg_tensor> views;
    for (const FilePort& port : ports) views.push_back(tensors[views.size()].view(port.name.c_str()));
    return views;
}

class Callbacks : public Backend {
public:
    Callbacks(const CompiledFiles& files, const gg_backend& callbacks) : files_(files), callbacks_(callbacks) {
        require(callbacks.load && callbacks.run, GG_BAD_ARGUMENT, "a backend needs the callbacks `load` and `run`");
        for (const Block& block : files.plan().blocks) {
            if (block.host) continue;
            vendor_files_[block.file].gears.push_back(&block.file_ports);
            const FilePorts& first = *vendor_files_[block.file].gears[0];
            check_ports(block.file_ports.inputs, first.inputs, block.inputs, block.input_types);
            check_ports(block.file_ports.outputs, first.outputs, block.outputs, block.output_types);
            const auto names = block.file_ports.outputs.map([](const FilePort& port) { return port.name; });
            require_intact(std::is_permutation(names.begin(), names.end(), block.outputs.begin(), block.outputs.end()),
                           block.file, " does not give each of its block's outputs once");
        }
    }

    ~Callbacks() override {
        for (const auto& [name, file] : vendor_files_) {
            if (file.loaded && callbacks_.unload != nullptr) callbacks_.unload(callbacks_.context, *file.loaded);
        }
    }

    Tensors run(size_t number, const Tensors& inputs) override {
        const Block& block = files_.plan().blocks[number];
        const FilePorts& ports = block.file_ports;
        const Tensors given = ports.inputs.map(
            [&](const FilePort& port) { return to_file_port(inputs[position_of(port, block.inputs)], port); });
        const Tensors taken = ports.outputs.map([](const FilePort& port) { return Tensor(port.dtype, port.shape); });
        call(block.file, with_data(ports.inputs, given), with_data(ports.outputs, taken));
        Tensors outputs = taken;
        for (size_t port = 0; port < taken.size(); ++port) {
            const size_t output = position_of(ports.outputs[port], block.outputs);
            outputs[output] =
                from_file_port(taken[port], ports.outputs[port], files_.plan().types[block.output_types[output]]);
        }
        return outputs;
    }

private:
    struct VendorFile {
        List<const FilePorts*> gears;
        std::optional<void*> loaded;
        bool is_checked = false;
    };

    // A backend sizes its tables by the ports of a file's first gear, so the others may differ only in sizes.
    void check_ports(const List<FilePort>& ports, const List<FilePort>& first, const List<std::string>& names,
                     const List<Count>& types) const {
        const auto are_alike = [](const FilePort& port, const FilePort& other) {
            return port.dtype == other.dtype && port.shape.size() == other.shape.size() && port.layout == other.layout;
        };
        require_intact(std::equal(ports.begin(), ports.end(), first.begin(), first.end(), are_alike),
                       "the blocks that share a file have different ports");
        for (const FilePort& port : ports) {
            const Type& type = files_.plan().types[types[position_of(port, names)]];
            const bool has_layout = port.layout.empty() || (port.layout == "NHWC" && port.shape.size() == 4);
            const bool has_size = count_of(port.shape) == count_of(type.shape);
            require_intact(has_layout && has_size && std::isnormal(port.scale.value_or(1)), "the port \"", port.name,
                           "\" of a vendor's file does not fit its block");
        }
    }

    void call(const std::string& name, const List<gg_tensor>& inputs, const List<gg_tensor>& outputs) {
        const std::lock_guard lock(mutex_);
        VendorFile& file = vendor_files_[name];
        if (!file.loaded) file.loaded = load(name, file.gears);
        if (!file.is_checked) files_.require_unchanged(name);
        file.is_checked = true;
        const char* message = callbacks_.run(callbacks_.context, *file.loaded, inputs.data(), outputs.data());
        require(message == nullptr, GG_RUN_FAILED, "the backend fails on ", name, ": ", message);
    }

    void* load(const std::string& name, const List<const FilePorts*>& gears) const {
        const std::string path = files_.path_of(name);
        const List<gg_tensor> inputs = gears[0]->inputs.map(without_data);
        const List<gg_tensor> outputs = gears[0]->outputs.map(without_data);
        const gg_block block{path.c_str(), inputs.data(), inputs.size(), outputs.data(), outputs.size(), gears.size()};
        void* loaded = nullptr;
        const char* message = callbacks_.load(callbacks_.context, &block, &loaded);
        require(message == nullptr, GG_RUN_FAILED, "the backend cannot load ", name, ": ", message);
        return loaded;
    }

    const CompiledFiles& files_;
    const gg_backend callbacks_;
    std::mutex mutex_;
    Table<std::string, VendorFile> vendor_files_;
};

}  // namespace

std::unique_ptr<Backend> callback_backend(const CompiledFiles& files, const gg_backend& callbacks) {
    return std::make_unique<Callbacks>(files, callbacks);
}

}  // namespace gg

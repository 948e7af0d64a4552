// Running a vendor's files through the application's table of callbacks.
#include <algorithm>
#include <map>
#include <mutex>

#include "../errors.h"
#include "backend.h"
#include "file_ports.h"

namespace gg {
namespace {

std::vector<gg_tensor> without_data(const std::vector<FilePort>& ports) {
    std::vector<gg_tensor> views;
    for (const FilePort& port : ports) {
        const size_t bytes = bytes_of(port.dtype, port.shape);
        views.push_back({port.name.c_str(), port.dtype, port.shape.size(), port.shape.data(), nullptr, bytes});
    }
    return views;
}

std::vector<gg_tensor> with_data(const std::vector<FilePort>& ports, const Tensors& tensors) {
    std::vector<gg_tensor> views;
    for (size_t position = 0; position < ports.size(); ++position) {
        views.push_back(tensors[position].view(ports[position].name.c_str()));
    }
    return views;
}

// A backend sizes its own tables by the ports that it is told of at the load.
bool differ_only_in_sizes(const std::vector<FilePort>& left, const std::vector<FilePort>& right) {
    return std::equal(left.begin(), left.end(), right.begin(), right.end(), [](const FilePort& a, const FilePort& b) {
        return a.dtype == b.dtype && a.shape.size() == b.shape.size() && a.is_nhwc == b.is_nhwc;
    });
}

class Callbacks : public Backend {
public:
    Callbacks(const CompiledFiles& files, const gg_backend& table) : files_(files), table_(table) {
        for (const Block& block : files.plan().blocks) {
            if (!block.host) {
                add(block);
            }
        }
    }

    ~Callbacks() override {
        for (const auto& [name, file] : vendor_files_) {
            unload(file.loaded);
        }
    }

    Tensors run(size_t position, const Tensors& inputs) override {
        const Block& block = files_.plan().blocks.at(position);
        const FilePorts& ports = block.file_ports.value();
        Tensors given;
        for (const FilePort& port : ports.inputs) {
            given.push_back(to_file_port(inputs.at(port.port), port));
        }
        Tensors filled;
        for (const FilePort& port : ports.outputs) {
            filled.emplace_back(port.dtype, port.shape);
        }
        call(block.file, with_data(ports.inputs, given), with_data(ports.outputs, filled));

        Tensors outputs = filled;
        for (size_t number = 0; number < filled.size(); ++number) {
            const FilePort& port = ports.outputs[number];
            outputs[port.port] = from_file_port(filled[number], port, block.outputs[port.port]);
        }
        return outputs;
    }

private:
    struct VendorFile {
        const FilePorts* ports = nullptr;  // Its first block's.
        size_t gears = 0;
        std::optional<void*> loaded;
    };

    void add(const Block& block) {
        check_file_ports(block);
        const FilePorts& ports = block.file_ports.value();
        VendorFile& file = vendor_files_[block.file];
        if (file.gears++ == 0) {
            file.ports = &ports;
        }
        if (!differ_only_in_sizes(ports.inputs, file.ports->inputs) ||
            !differ_only_in_sizes(ports.outputs, file.ports->outputs)) {
            damaged("the blocks that share ", block.file, " have different ports");
        }
    }

    void call(const std::string& name, const std::vector<gg_tensor>& inputs, const std::vector<gg_tensor>& outputs) {
        const std::lock_guard lock(mutex_);
        VendorFile& file = vendor_files_.at(name);
        if (!file.loaded) {
            file.loaded = load(name, file);
        }
        if (const char* message = table_.run(table_.context, *file.loaded, inputs.data(), outputs.data())) {
            fail(GG_RUN_FAILED, "the backend fails on ", name, ": ", message);
        }
    }

    void* load(const std::string& name, const VendorFile& file) const {
        const std::string path = files_.path_of(name);
        const std::vector<gg_tensor> inputs = without_data(file.ports->inputs);
        const std::vector<gg_tensor> outputs = without_data(file.ports->outputs);
        const gg_block block = {path.c_str(), inputs.data(), inputs.size(), outputs.data(), outputs.size(), file.gears};
        void* loaded = nullptr;
        if (const char* message = table_.load(table_.context, &block, &loaded)) {
            fail(GG_RUN_FAILED, "the backend cannot load ", name, ": ", message);
        }
        try {
            files_.require_unchanged(name);
        } catch (...) {
            unload(loaded);
            throw;
        }
        return loaded;
    }

    void unload(std::optional<void*> loaded) const {
        if (loaded && table_.unload != nullptr) {
            table_.unload(table_.context, *loaded);
        }
    }

    const CompiledFiles& files_;
    const gg_backend table_;
    std::mutex mutex_;
    std::map<std::string, VendorFile> vendor_files_;
};

}  // namespace

std::unique_ptr<Backend> callback_backend(const CompiledFiles& files, const gg_options& options) {
    if (options.backend->load == nullptr || options.backend->run == nullptr) {
        fail(GG_BAD_ARGUMENT, "a backend needs the callbacks `load` and `run`");
    }
    return std::make_unique<Callbacks>(files, *options.backend);
}

}  // namespace gg

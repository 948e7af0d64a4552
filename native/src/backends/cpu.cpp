// Running blocks on onnxruntime's CPU provider: each in a model of its own, or as a branch of a joined one.
#include <algorithm>
#include <atomic>
#include <mutex>

#include "../errors.h"
#include "backend.h"
#include "onnxruntime.h"

namespace gg {
namespace {

// The model y = MatMulInteger(a, b), framed as protobuf. Each field is shorter than 128 bytes.
std::string integer_product() {
    const auto number = [](int field, int value) {
        return std::string{static_cast<char>(field << 3), static_cast<char>(value)};
    };
    const auto sized = [](int field, const std::string& bytes) {
        return std::string{static_cast<char>(field << 3 | 2), static_cast<char>(bytes.size())} + bytes;
    };
    const auto port = [&](const char* name, gg_dtype dtype) {
        return sized(1, name) + sized(2, sized(1, number(1, dtype)));
    };
    const std::string node = sized(1, "a") + sized(1, "b") + sized(2, "y") + sized(4, "MatMulInteger");
    const std::string graph = sized(1, node) + sized(2, "product") + sized(11, port("a", GG_UINT8)) +
                              sized(11, port("b", GG_INT8)) + sized(12, port("y", GG_INT32));
    return number(1, 7) + sized(8, number(2, 13)) + sized(7, graph);
}

// On x86 without VNNI, the 8-bit kernels add two products in 16 bits. onnxruntime does not tell, so one is tried.
bool integer_kernels_saturate(const Onnxruntime& ort) {
    constexpr int64_t size = 16;
    const std::string bytes = integer_product();
    const Owned<OrtSessionOptions> options = ort.session_options();
    ort.check(ort.api().SetIntraOpNumThreads(options.get(), 1));
    const Tensors factors{filled(from_integer(GG_UINT8, 255), {size, size}),
                          filled(from_integer(GG_INT8, 127), {size, size})};
    const OnnxModel model(ort, bytes.data(), bytes.size(), options.get());
    return model.run({"a", "b"}, factors, {"y"})[0].integer_at(0) != size * 255 * 127;
}

// A file that is loaded when it is first needed.
struct Model {
    std::string file;
    bool is_light = false;
    bool is_joined = false;
    std::mutex loading;
    std::unique_ptr<OnnxModel> loaded;
    std::atomic<bool> is_loaded = false;
    std::atomic<bool> is_unusable = false;
};

// The model in which a block runs, and the names that its ports have there. In a joined one, the switch comes last.
struct Home {
    Model* model = nullptr;
    OnnxModel::Names inputs;
    OnnxModel::Names outputs;
};

class Cpu : public Backend {
public:
    Cpu(const CompiledFiles& files, const gg_options& options)
        : files_(files),
          ort_(Onnxruntime::load(options.onnxruntime_library)),
          threads_(options.threads),
          optimises_(options.no_optimise == 0),
          models_(files.plan().blocks.size() + files.plan().joined.size()),
          own_homes_(files.plan().blocks.size()),
          joined_homes_(files.plan().blocks.size()) {
        place_blocks();
        // Static shapes set these fusions off, and on a CPU what they make is slower than the nodes they replace.
        disabled_ = "SkipLayerNormFusion;MatMulAddFusion";
        if (optimises_ && files.plan().is_quantised && integer_kernels_saturate(ort_)) {
            disabled_ += ";QDQSelectorActionTransformer";
        }
    }

    Tensors run(size_t block, const Tensors& inputs) override {
        const Home& joined = joined_homes_.at(block);
        if (joined.model != nullptr && is_usable(*joined.model)) {
            Tensors switched = inputs;
            switched.push_back(on_);
            return load(*joined.model).run(joined.inputs, switched, joined.outputs);
        }
        const Home& own = own_homes_.at(block);
        return load(*own.model).run(own.inputs, inputs, own.outputs);
    }

private:
    void place_blocks() {
        const Plan& plan = files_.plan();
        Model* model = models_.data();
        for (size_t block = 0; block < plan.blocks.size(); ++block, ++model) {
            model->file = plan.blocks[block].file;
            model->is_light = plan.blocks[block].light;
            own_homes_[block].model = model;
            for (const BlockPort& port : plan.blocks[block].inputs) {
                own_homes_[block].inputs.push_back(port.name.c_str());
            }
            for (const BlockPort& port : plan.blocks[block].outputs) {
                own_homes_[block].outputs.push_back(port.name.c_str());
            }
        }
        size_t with_threads = plan.joined.size();
        for (const Joined& joined : plan.joined) {
            model->file = joined.file;
            model->is_joined = true;
            // onnxruntime reads a model's own weights through a link, but not a branch's.
            model->is_unusable = joined.branches_read_weights && files_.weights_are_linked();
            for (const JoinedBlock& branch : joined.branches) {
                Home& home = joined_homes_[branch.block] = {model, pointers(branch.inputs), pointers(branch.outputs)};
                home.inputs.push_back(branch.switch_name.c_str());
            }
            ++model;
        }
        for (size_t block = 0; block < plan.blocks.size(); ++block) {
            with_threads += !plan.blocks[block].light && joined_homes_[block].model == nullptr ? 1 : 0;
        }
        is_alone_ = with_threads == 1;
    }

    static OnnxModel::Names pointers(const std::vector<std::string>& names) {
        OnnxModel::Names result(names.size());
        std::transform(names.begin(), names.end(), result.begin(),
                       [](const std::string& name) { return name.c_str(); });
        return result;
    }

    // Some of onnxruntime's rewrites fail only inside a branch. Each block then gets a model of its own.
    bool is_usable(Model& joined) {
        if (!joined.is_unusable) {
            try {
                load(joined);
            } catch (const Error&) {
                joined.is_unusable = true;
            }
        }
        return !joined.is_unusable;
    }

    const OnnxModel& load(Model& model) {
        if (!model.is_loaded) {
            const std::lock_guard lock(model.loading);
            if (!model.is_loaded) {
                files_.require_unchanged(model.file);
                auto loaded = std::make_unique<OnnxModel>(ort_, files_.path_of(model.file), options_for(model).get());
                files_.require_unchanged(model.file);
                model.loaded = std::move(loaded);
                model.is_loaded = true;
            }
        }
        return *model.loaded;
    }

    Owned<OrtSessionOptions> options_for(const Model& model) const {
        const OrtApi& api = ort_.api();
        Owned<OrtSessionOptions> owned = ort_.session_options();
        OrtSessionOptions* options = owned.get();
        ort_.check(api.SetSessionGraphOptimizationLevel(options, optimises_ ? ORT_ENABLE_ALL : ORT_DISABLE_ALL));
        ort_.check(api.AddSessionConfigEntry(options, "optimization.disable_specified_optimizers", disabled_.c_str()));
        ort_.check(api.SetIntraOpNumThreads(options, model.is_light ? 1 : threads_));
        if (model.is_light) {
            ort_.check(api.DisableCpuMemArena(options));
        }
        if (model.is_joined) {  // Each block's pattern would take a piece of the arena that no larger block can use.
            ort_.check(api.DisableMemPattern(options));
        }
        if (!is_alone_) {  // Or its idle threads would spin while another model runs.
            ort_.check(api.AddSessionConfigEntry(options, "session.force_spinning_stop", "1"));
        }
        return owned;
    }

    const CompiledFiles& files_;
    const Onnxruntime& ort_;
    int threads_;
    bool optimises_;
    bool is_alone_ = true;
    std::string disabled_;
    Tensor on_ = from_integer(GG_BOOL, 1);
    std::vector<Model> models_;
    std::vector<Home> own_homes_;
    std::vector<Home> joined_homes_;
};

}  // namespace

std::unique_ptr<Backend> cpu_backend(const CompiledFiles& files, const gg_options& options) {
    return std::make_unique<Cpu>(files, options);
}

}  // namespace gg

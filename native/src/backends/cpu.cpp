// Running blocks on onnxruntime's CPU provider: each in a model of its own, or as a branch of a joined one.
#include <atomic>
#include <deque>

#include "onnxruntime.h"

namespace gg {
namespace {

// The model y = MatMulInteger(a, b), framed as protobuf. Each field is shorter than 128 bytes.
std::string integer_product() {
    const auto number = [](char field, char value) { return std::string{static_cast<char>(field << 3), value}; };
    const auto sized = [](char field, const std::string& bytes) {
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
bool integer_kernels_saturate() {
    constexpr int64_t size = 16;
    const std::string bytes = integer_product();
    Ort::Session session(load_onnxruntime(nullptr), bytes.data(), bytes.size(), quiet_options(1));
    const Tensors factors{filled({size, size}, scalar(GG_UINT8, 255)), filled({size, size}, scalar(GG_INT8, 127))};
    return elements<int64_t>(run_session(session, {"a", "b"}, factors, {"y"})[0])[0] != size * 255 * 127;
}

Ort::SessionOptions cpu_options(const Plan& plan, const gg_options& given) {
    load_onnxruntime(given.onnxruntime_library);
    Ort::SessionOptions options = quiet_options(given.threads);
    options.SetGraphOptimizationLevel(given.no_optimise ? ORT_DISABLE_ALL : ORT_ENABLE_ALL);
    // Static shapes set these fusions off, and on a CPU what they make is slower than the nodes they replace.
    std::string disabled = "SkipLayerNormFusion;MatMulAddFusion";
    if (plan.is_quantised && integer_kernels_saturate()) disabled += ";QDQSelectorActionTransformer";
    options.AddConfigEntry("optimization.disable_specified_optimizers", disabled.c_str());
    // The idle threads of one model would spin while another runs.
    size_t heavy_models = plan.joined.size();
    for (const Block& block : plan.blocks) heavy_models += block.light ? 0 : 1;
    for (const Joined& joined : plan.joined) heavy_models -= joined.branches.size();
    options.AddConfigEntry("session.force_spinning_stop", heavy_models == 1 ? "0" : "1");
    return options;
}

class Cpu : public Backend {
public:
    Cpu(const CompiledFiles& files, const gg_options& options)
        : plan_(files.plan()), heavy_(cpu_options(plan_, options)), light_(heavy_.Clone()), joining_(heavy_.Clone()) {
        light_.SetIntraOpNumThreads(1).DisableCpuMemArena();
        // Each block's pattern would take a piece of the arena that no larger one can use.
        joining_.DisableMemPattern();
        for (const Block& block : plan_.blocks) own_.emplace_back(files, block.file, block.light ? light_ : heavy_);
        for (const Joined& joined : plan_.joined) {
            // onnxruntime reads a model's own weights through a link, but not a branch's.
            if (joined.branches_read_weights && files.weights_are_linked()) continue;
            JoinedModel& model = joined_.emplace_back(files, joined.file, joining_);
            for (const Branch& branch : joined.branches) branches_[branch.block] = {&model, &branch};
        }
    }

    Tensors run(size_t block, const Tensors& inputs) override {
        if (branches_.has(block) && branches_.at(block).first->loads()) {
            const auto& [model, branch] = branches_.at(block);
            List<std::string> names = branch->inputs;
            Tensors switched = inputs;
            names.push_back(branch->switch_);
            switched.push_back(scalar(GG_BOOL, 1));
            return run_session(model->session(), names, switched, branch->outputs);
        }
        return run_session(own_.at(block).session(), plan_.blocks[block].inputs, inputs, plan_.blocks[block].outputs);
    }

private:
    // Some of onnxruntime's rewrites fail only inside a branch. Each block then runs in its own model.
    struct JoinedModel : Model {
        using Model::Model;

        bool loads() {
            try {
                if (!has_failed) session();
            } catch (const Error&) {
                has_failed = true;
            }
            return !has_failed;
        }

        std::atomic<bool> has_failed = false;
    };

    const Plan& plan_;
    Ort::SessionOptions heavy_, light_, joining_;
    std::deque<Model> own_;
    std::deque<JoinedModel> joined_;
    Table<size_t, std::pair<JoinedModel*, const Branch*>> branches_;  // By block.
};

}  // namespace

std::unique_ptr<Backend> cpu_backend(const CompiledFiles& files, const gg_options& options) {
    return std::make_unique<Cpu>(files, options);
}

}  // namespace gg

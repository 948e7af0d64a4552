// One version of a bundle's files. A recompile or a copy may replace any of them at any moment.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "plan.h"

namespace gg {

class CompiledFiles {
public:
    // It reads the plan, and checks the files' sizes and checksums.
    explicit CompiledFiles(const std::string& folder);

    const Plan& plan() const { return plan_; }
    // By position in `Plan::constants`.
    const Tensors& constants() const { return constants_; }
    // The absolute path of a file that the plan names.
    std::string path_of(const std::string& name) const { return folder_ + "/" + name; }
    bool weights_are_linked() const;

    // To be called after a block's file has been read. It throws if that, or the weights, are not what was checked.
    void require_unchanged(const std::string& name) const;
    // The weights are mapped, and so show what is written into their file. A new file in its place does no harm.
    void require_weights_not_overwritten() const;

private:
    class File;
    using Version = std::array<int64_t, 4>;

    void check(const std::string& name);
    void map_constants();

    std::string folder_;
    Plan plan_;
    std::map<std::string, Version> versions_;
    std::shared_ptr<File> weights_;
    Tensors constants_;
};

}  // namespace gg

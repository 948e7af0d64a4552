// One version of a bundle's files. A recompile or a copy may replace any of them at any moment.
#pragma once

#include <array>
#include <filesystem>

#include "plan.h"

namespace gg {

class CompiledFiles {
public:
    // It reads the plan, maps the weights, and checks the files' checksums.
    explicit CompiledFiles(const std::string& folder);
    ~CompiledFiles();

    const Plan& plan() const { return plan_; }
    std::string path_of(const std::string& name) const { return folder_.string() + "/" + name; }
    bool weights_are_linked() const;

    // For when a block's file is read. It throws if that, or a binary to which it may point, is not what was checked.
    void require_unchanged(const std::string& name) const;
    // The weights are mapped, and so show what is written into their file. A new file in its place does no harm.
    void require_weights_not_overwritten() const;

    using Version = std::array<int64_t, 4>;

private:
    struct Mapping;

    void check(const std::string& name);

    std::filesystem::path folder_;
    Table<std::string, Version> versions_;
    std::unique_ptr<Mapping> weights_;
    Plan plan_;
};

}  // namespace gg

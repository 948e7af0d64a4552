// Reading the parts of a plan that run: its blocks, its constants and its code.
#pragma once

#include "json.h"
#include "plan.h"

namespace gg {

// What a piece of code takes and gives.
struct Signature {
    size_t parameters;
    std::optional<size_t> results;  // None if it never returns.
    bool has_calls;
};

// It adds to the plan, which must have its `weights_bytes` already.
class CodeReader {
public:
    explicit CodeReader(Plan& plan) : plan_(plan) {}

    // It gives a position in `Plan::constants`.
    size_t read_data(const Json& json);
    // The blocks, the checksums and the sections. The two functions below need them.
    void read_files(const Json& root);
    Code read_gear_code(const Json& json, size_t parameters, size_t results);
    void require_section(size_t number, size_t parameters, size_t results) const;

private:
    Step read_step(const Json& json, size_t slots) const;
    Code read_code(const Json& json);
    void require_sound_calls(const Code& code) const;
    void read_sections(const Json& json);

    Plan& plan_;
    size_t section_count_ = 0;
    std::vector<Signature> signatures_;  // By section.
};

}  // namespace gg

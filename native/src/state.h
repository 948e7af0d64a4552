// What one conversation or stream carries from step to step.
#pragma once

#include "server.h"

namespace gg {

class State {
public:
    explicit State(const Server& server);

    const Plan& plan() const { return server_.plan(); }

    // `deliver` gets the outputs. If it throws, or the step does, the state stays as it was.
    void step(Given given, const OnPiece& deliver);
    // Keeps the first `length` positions of each cache, as if no later one had been fed.
    void truncate(int64_t length);

private:
    const Server& server_;
    Table<Input, Tensor> held_;    // Empty before the first step.
    bool has_stray_rows_ = false;  // A step that failed may have left some in the spare room.
};

}  // namespace gg
